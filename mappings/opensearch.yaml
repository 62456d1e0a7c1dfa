apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: opensearch.org, kind: OpenSearchCluster, plural: opensearchclusters}
# The operator's restart hashes leave these out.
track:
  - {kind: Secret, name: "${name}-dashboards-password"}
  - {kind: Secret, name: "${name}-dashboards-cert"}
  - kind: Secret
    name: "${name}-http-cert"
    unless: {path: $.spec.security.tls.http.enableHotReload, equals: true}
  # This one gains keys with each new node, and changes otherwise only if it is rotated.
  - kind: Secret
    name: "${name}-transport-cert"
    existingKeysOnly: true
    when: {path: $.spec.security.tls.transport.rotateDaysBeforeExpiry, atLeast: "1"}
    unless: {path: $.spec.security.tls.transport.enableHotReload, equals: true}
rules:
  - workload: {labels: {opensearch.cluster.dashboards: "*"}}
    requires: $.spec.dashboards
    path: $.spec.dashboards.annotations
  - path: $.spec.nodePools[?@.component == '${label:opensearch.org/opensearch-nodepool}'].annotations
---
# The group and the label of operator 2.x.
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: opensearch.opster.io, kind: OpenSearchCluster, plural: opensearchclusters}
rules:
  - workload: {labels: {opensearch.cluster.dashboards: "*"}}
    requires: $.spec.dashboards
    path: $.spec.dashboards.annotations
  - path: $.spec.nodePools[?@.component == '${label:opster.io/opensearch-nodepool}'].annotations
