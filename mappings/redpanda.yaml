apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: cluster.redpanda.com, kind: Redpanda, plural: redpandas}
paused:
  - path: $.metadata.annotations['cluster.redpanda.com/managed']
    equals: "false"
rules:
  # The Redpanda owns the StatefulSets of its NodePools too, and its template does not reach those.
  - workload: {kind: StatefulSet, labels: {cluster.redpanda.com/nodepool-name: "*"}}
    action: evict
  # Where this deprecated map is set, it replaces the template's.
  - workload: {kind: StatefulSet}
    requires: $.spec.clusterSpec.statefulset.annotations
    path: $.spec.clusterSpec.statefulset.annotations
  - workload: {kind: StatefulSet}
    path: $.spec.clusterSpec.statefulset.podTemplate.annotations
  - workload: {kind: Deployment, labels: {app.kubernetes.io/name: console}}
    path: $.spec.clusterSpec.console.podAnnotations
---
# From 25.2.1 it stands between a Redpanda and that Deployment.
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: cluster.redpanda.com, kind: Console, plural: consoles}
# The operator's checksum covers only the ConfigMap.
track:
  - {kind: Secret, readOnce: true}
rules:
  - path: $.spec.podAnnotations
