apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: apps.openshift.io, kind: DeploymentConfig, version: v1, plural: deploymentconfigs}
workload:
  template: $.spec.template
  selector: [$.spec.selector, $.spec.template.metadata.labels]
  replicas: $.spec.replicas
paused:
  - {path: $.spec.paused, equals: true}
rules:
  - path: $.spec.template.metadata.annotations
