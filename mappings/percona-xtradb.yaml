apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: pxc.percona.com, kind: PerconaXtraDBCluster, plural: perconaxtradbclusters}
paused:
  - {path: $.spec.pause, equals: true}
# The operator rolls the pods itself when it rewrites this copy of the users, which has no owner.
ignore:
  - {kind: Secret, name: "internal-${name}"}
  # This repeats the passwords that the operator has already set in the running database.
  - {kind: Secret, name: "${name}-mysql-init"}
# No restart hash covers these.
track:
  - {kind: ConfigMap, name: "${name}-*-hookscript"}
  - {kind: ConfigMap, name: "${name}-logcollector"}
rules:
  - workload: {labels: {app.kubernetes.io/component: pxc}}
    requires: $.spec.pxc
    path: $.spec.pxc.annotations
  - workload: {labels: {app.kubernetes.io/component: haproxy}}
    requires: $.spec.haproxy
    path: $.spec.haproxy.annotations
  - workload: {labels: {app.kubernetes.io/component: proxysql}}
    requires: $.spec.proxysql
    path: $.spec.proxysql.annotations
  - action: stampWorkload
