# Kubernetes' own workloads, which are their own targets when no mapped owner is above them.
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: apps, kind: Deployment, version: v1, plural: deployments}
workload:
  template: $.spec.template
  selector: [$.spec.selector]
  replicas: $.spec.replicas
paused:
  - {path: $.spec.paused, equals: true}
rules:
  - path: $.spec.template.metadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: apps, kind: StatefulSet, version: v1, plural: statefulsets}
workload:
  template: $.spec.template
  selector: [$.spec.selector]
  replicas: $.spec.replicas
rules:
  - path: $.spec.template.metadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: apps, kind: DaemonSet, version: v1, plural: daemonsets}
workload:
  template: $.spec.template
  selector: [$.spec.selector]
  replicas: $.status.desiredNumberScheduled
rules:
  - path: $.spec.template.metadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: batch, kind: Job, version: v1, plural: jobs}
workload:
  template: $.spec.template
  selector: [$.spec.selector]
  replicas: $.spec.parallelism
  ownOptIn: true
  skip:
    - {path: $.spec.suspend, equals: true}
    - path: $.metadata.ownerReferences[?@.kind == 'CronJob']
    # The last two are set first, while the pods of a decided Job still terminate.
    - path: $.status.conditions[?match(@.type, 'Complete|Failed|SuccessCriteriaMet|FailureTarget')].status
      equals: "True"
rules:
  - action: recreateJob
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: batch, kind: CronJob, version: v1, plural: cronjobs}
workload:
  template: $.spec.jobTemplate.spec.template
  ownOptIn: true
  skip:
    - {path: $.spec.suspend, equals: true}
rules:
  - action: runJob
