# For TiDB Operator 1.x.
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: pingcap.com, kind: TidbCluster, plural: tidbclusters}
paused:
  - {path: $.spec.paused, equals: true}
rules:
  - workload: {labels: {app.kubernetes.io/component: pd}}
    requires: $.spec.pd
    path: $.spec.pd.annotations
  - workload: {labels: {app.kubernetes.io/component: tikv}}
    requires: $.spec.tikv
    path: $.spec.tikv.annotations
  - workload: {labels: {app.kubernetes.io/component: tidb}}
    requires: $.spec.tidb
    path: $.spec.tidb.annotations
  - workload: {labels: {app.kubernetes.io/component: tiflash}}
    requires: $.spec.tiflash
    path: $.spec.tiflash.annotations
  - workload: {labels: {app.kubernetes.io/component: ticdc}}
    requires: $.spec.ticdc
    path: $.spec.ticdc.annotations
  - workload: {labels: {app.kubernetes.io/component: tiproxy}}
    requires: $.spec.tiproxy
    path: $.spec.tiproxy.annotations
  - workload: {labels: {app.kubernetes.io/component: pump}}
    requires: $.spec.pump
    path: $.spec.pump.annotations
  - workload: {labels: {app.kubernetes.io/component: discovery}}
    path: $.spec.discovery.annotations
