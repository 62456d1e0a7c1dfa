# ceph.rook.io/do-not-reconcile holds a reload when it is on a CephCluster, and stalls one when it is on a Deployment.
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: ceph.rook.io, kind: CephCluster, plural: cephclusters}
paused:
  - {path: $.metadata.labels.do_not_reconcile, equals: "true"}
  - path: $.metadata.labels['ceph.rook.io/do-not-reconcile']
# Users edit this, and the daemons read it at their start.
track:
  - {kind: ConfigMap, name: rook-config-override}
rules:
  - workload: {labels: {app: rook-ceph-mon}}
    path: $.spec.annotations.mon
  - workload: {labels: {app: rook-ceph-osd}}
    path: $.spec.annotations.osd
  - workload: {labels: {app: rook-ceph-crashcollector}}
    path: $.spec.annotations.crashcollector
  # These two get prometheus.io/scrape only while they have no annotations, so a stamp must never be the first.
  - workload: {labels: {app: rook-ceph-mgr}}
    requires: $.spec.annotations.mgr
    unless: {path: $.spec.annotations.mgr, equals: {}}
    path: $.spec.annotations.mgr
  - workload: {labels: {app: rook-ceph-mgr}}
    requires: $.spec.annotations.all
    unless: {path: $.spec.annotations.all, equals: {}}
    path: $.spec.annotations.mgr
  - workload: {labels: {app: rook-ceph-mgr}}
    action: evict
  - workload: {labels: {app: rook-ceph-exporter}}
    requires: $.spec.annotations.exporter
    unless: {path: $.spec.annotations.exporter, equals: {}}
    path: $.spec.annotations.exporter
  - workload: {labels: {app: rook-ceph-exporter}}
    requires: $.spec.annotations.all
    unless: {path: $.spec.annotations.all, equals: {}}
    path: $.spec.annotations.exporter
  - workload: {labels: {app: rook-ceph-exporter}}
    action: evict
  - action: stampWorkload
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: ceph.rook.io, kind: CephObjectStore, plural: cephobjectstores}
paused:
  - {path: $.metadata.labels.do_not_reconcile, equals: "true"}
# These belong to the CephCluster. The first two change when a monitor fails over, which running daemons follow.
ignore:
  - {kind: Secret, name: rook-ceph-config}
  - {kind: ConfigMap, name: rook-ceph-mon-endpoints}
  - {kind: Secret, name: rook-ceph-mon}
  - {kind: Secret, name: "rook-ceph-*-keyring"}
# The operator writes this once, and keeps what users make of it.
track:
  - {kind: ConfigMap, name: "rook-ceph-rgw-${name}-mime-types"}
rules:
  - requires: $.spec.gateway
    path: $.spec.gateway.annotations
  - action: stampWorkload
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: ceph.rook.io, kind: CephFilesystem, plural: cephfilesystems}
paused:
  - {path: $.metadata.labels.do_not_reconcile, equals: "true"}
# These belong to the CephCluster. The first two change when a monitor fails over, which running daemons follow.
ignore:
  - {kind: Secret, name: rook-ceph-config}
  - {kind: ConfigMap, name: rook-ceph-mon-endpoints}
  - {kind: Secret, name: rook-ceph-mon}
  - {kind: Secret, name: "rook-ceph-*-keyring"}
rules:
  - path: $.spec.metadataServer.annotations
