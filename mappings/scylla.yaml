apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: scylla.scylladb.com, kind: ScyllaCluster, plural: scyllaclusters}
rules:
  - field: $.spec.forceRedeploymentReason
---
# A ScyllaCluster makes one of these and overwrites it. The generated sources belong to it.
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: scylla.scylladb.com, kind: ScyllaDBDatacenter, plural: scylladbdatacenters}
# The Manager agent's token is not in the hash that the operator rolls for.
track:
  - {kind: Secret, name: "${name}-auth-token"}
rules:
  - field: $.spec.forceRedeploymentReason
