# The operator's webhook can refuse a stamp. The target is then Failed, and the write is retried.
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: rabbitmq.com, kind: RabbitmqCluster, plural: rabbitmqclusters}
leavesCopies: true
paused:
  - path: $.metadata.labels['rabbitmq.com/pauseReconciliation']
    equals: "true"
rules:
  - path: $.spec.override.statefulSet.spec.template.metadata.annotations
    seed: {path: $.spec.override.statefulSet.spec.template.spec.containers, value: []}
