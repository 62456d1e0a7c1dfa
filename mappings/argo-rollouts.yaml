apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: argoproj.io, kind: Rollout, plural: rollouts}
workload:
  template: $.spec.template
  templateRef: $.spec.workloadRef
  # With workloadRef the selector may be left out, and the Rollout then reports the one that it borrowed.
  selector: [$.spec.selector, $.status.selector]
  replicas: $.spec.replicas
paused:
  - {path: $.spec.paused, equals: true}
  # At a step of a canary, or before a blue-green promotion.
  - {path: "$.status.pauseConditions[?@.reason]"}
rules:
  # restartAt replaces the pods without surge. A change of the template would release the aborted version again.
  - when: {path: $.status.abort, equals: true}
    field: $.spec.restartAt
    value: timestamp
  - when:
      path: $.metadata.annotations['reloader.stakater.com/rollout-strategy']
      equals: restart
    field: $.spec.restartAt
    value: timestamp
  # A Rollout that has both workloadRef and a template is invalid.
  - when: {path: $.spec.workloadRef}
    field: $.spec.restartAt
    value: timestamp
  - path: $.spec.template.metadata.annotations
