apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: pgv2.percona.com, kind: PerconaPGCluster, plural: perconapgclusters}
# Before 3.0 the PostgresCluster is in Crunchy's group, which the crunchy mapping covers.
through:
  - {group: upstream.pgv2.percona.com, kind: PostgresCluster, plural: postgresclusters}
paused:
  - {path: $.spec.pause, equals: true}
  - {path: $.spec.unmanaged, equals: true}
# What is generated belongs to the PostgresCluster.
ignore:
  - labels: {postgres-operator.crunchydata.com/cluster: "${name}"}
rules:
  - workload: {labels: {postgres-operator.crunchydata.com/role: pgbouncer}}
    requires: $.spec.proxy.pgBouncer
    path: $.spec.proxy.pgBouncer.metadata.annotations
  - workload: {labels: {postgres-operator.crunchydata.com/pgbackrest-dedicated: "*"}}
    requires: $.spec.backups.pgbackrest
    path: $.spec.backups.pgbackrest.metadata.annotations
  - requires: $.spec.instances[?@.name == '${label:postgres-operator.crunchydata.com/instance-set}']
    path: $.spec.instances[?@.name == '${label:postgres-operator.crunchydata.com/instance-set}'].metadata.annotations
  # An unnamed instance set is labelled with its index. This path rolls the whole cluster.
  - workload: {labels: {postgres-operator.crunchydata.com/instance-set: "*"}}
    path: $.spec.metadata.annotations
  - path: $.spec.logicalReplicas[?@.name == '${label:pgv2.percona.com/logical-replica}'].metadata.annotations
  - action: stampWorkload
