# An in-place update copies a changed annotation to the running pods, and restarts nothing.
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: apps.kruise.io, kind: StatefulSet, plural: statefulsets}
workload:
  template: $.spec.template
  selector: [$.spec.selector]
  replicas: $.spec.replicas
paused:
  - {path: $.spec.updateStrategy.rollingUpdate.paused, equals: true}
rules:
  - when: {path: $.spec.updateStrategy.rollingUpdate.podUpdatePolicy, equals: InPlaceIfPossible}
    action: evict
  - when: {path: $.spec.updateStrategy.rollingUpdate.podUpdatePolicy, equals: InPlaceOnly}
    action: evict
  - path: $.spec.template.metadata.annotations
---
# Releases that store v1alpha1 have the policy and the pause directly in updateStrategy.
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: apps.kruise.io, kind: CloneSet, plural: clonesets}
workload:
  template: $.spec.template
  selector: [$.spec.selector]
  replicas: $.spec.replicas
paused:
  - {path: $.spec.updateStrategy.rollingUpdate.paused, equals: true}
  - {path: $.spec.updateStrategy.paused, equals: true}
rules:
  - when: {path: $.spec.updateStrategy.rollingUpdate.podUpdatePolicy, equals: InPlaceIfPossible}
    action: evict
  - when: {path: $.spec.updateStrategy.rollingUpdate.podUpdatePolicy, equals: InPlaceOnly}
    action: evict
  - when: {path: $.spec.updateStrategy.type, equals: InPlaceIfPossible}
    action: evict
  - when: {path: $.spec.updateStrategy.type, equals: InPlaceOnly}
    action: evict
  - path: $.spec.template.metadata.annotations
