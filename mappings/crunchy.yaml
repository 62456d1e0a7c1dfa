# During a cluster's first backup, a stamp makes the operator log errors until that backup ends.
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: postgres-operator.crunchydata.com, kind: PostgresCluster, plural: postgresclusters}
paused:
  - {path: $.spec.paused, equals: true}
  # The operator would copy a stamp into the template of these running Jobs, which is immutable.
  - {path: $.status.pgbackrest.manualBackup.active, atLeast: "1"}
  - {path: $.status.pgbackrest.restore.active, atLeast: "1"}
# The embedded pgAdmin reads its settings only at the start.
track:
  - {kind: ConfigMap, name: "${name}-pgadmin"}
rules:
  - workload: {labels: {postgres-operator.crunchydata.com/role: pgbouncer}}
    requires: $.spec.proxy.pgBouncer
    path: $.spec.proxy.pgBouncer.metadata.annotations
  - workload: {labels: {postgres-operator.crunchydata.com/role: pgadmin}}
    requires: $.spec.userInterface.pgAdmin
    path: $.spec.userInterface.pgAdmin.metadata.annotations
  - workload: {labels: {postgres-operator.crunchydata.com/pgbackrest-dedicated: "*"}}
    requires: $.spec.backups.pgbackrest
    path: $.spec.backups.pgbackrest.metadata.annotations
  - requires: $.spec.instances[?@.name == '${label:postgres-operator.crunchydata.com/instance-set}']
    path: $.spec.instances[?@.name == '${label:postgres-operator.crunchydata.com/instance-set}'].metadata.annotations
  # An unnamed instance set is labelled with its index. This path rolls the whole cluster.
  - workload: {labels: {postgres-operator.crunchydata.com/instance-set: "*"}}
    path: $.spec.metadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: postgres-operator.crunchydata.com, kind: PGAdmin, plural: pgadmins}
rules:
  - path: $.spec.metadata.annotations
