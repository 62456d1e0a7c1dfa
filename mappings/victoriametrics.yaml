apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: operator.victoriametrics.com, kind: VMAgent, plural: vmagents}
paused:
  - {path: $.spec.paused, equals: true}
rules:
  - path: $.spec.podMetadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: operator.victoriametrics.com, kind: VMAlert, plural: vmalerts}
paused:
  - {path: $.spec.paused, equals: true}
rules:
  - path: $.spec.podMetadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: operator.victoriametrics.com, kind: VMAlertmanager, plural: vmalertmanagers}
paused:
  - {path: $.spec.paused, equals: true}
rules:
  - path: $.spec.podMetadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: operator.victoriametrics.com, kind: VMAnomaly, plural: vmanomalies}
paused:
  - {path: $.spec.paused, equals: true}
rules:
  - path: $.spec.podMetadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: operator.victoriametrics.com, kind: VMAuth, plural: vmauths}
paused:
  - {path: $.spec.paused, equals: true}
rules:
  - path: $.spec.podMetadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: operator.victoriametrics.com, kind: VMSingle, plural: vmsingles}
paused:
  - {path: $.spec.paused, equals: true}
rules:
  - path: $.spec.podMetadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: operator.victoriametrics.com, kind: VLAgent, plural: vlagents}
paused:
  - {path: $.spec.paused, equals: true}
rules:
  - path: $.spec.podMetadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: operator.victoriametrics.com, kind: VLSingle, plural: vlsingles}
paused:
  - {path: $.spec.paused, equals: true}
rules:
  - path: $.spec.podMetadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: operator.victoriametrics.com, kind: VTSingle, plural: vtsingles}
paused:
  - {path: $.spec.paused, equals: true}
rules:
  - path: $.spec.podMetadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: operator.victoriametrics.com, kind: VMCluster, plural: vmclusters}
paused:
  - {path: $.spec.paused, equals: true}
rules:
  - workload: {labels: {app.kubernetes.io/name: vminsert}}
    requires: $.spec.vminsert
    path: $.spec.vminsert.podMetadata.annotations
  - workload: {labels: {app.kubernetes.io/name: vmselect}}
    requires: $.spec.vmselect
    path: $.spec.vmselect.podMetadata.annotations
  - workload: {labels: {app.kubernetes.io/name: vmstorage}}
    requires: $.spec.vmstorage
    path: $.spec.vmstorage.podMetadata.annotations
  - workload: {labels: {app.kubernetes.io/name: vmclusterlb-vmauth-balancer}}
    requires: $.spec.requestsLoadBalancer
    path: $.spec.requestsLoadBalancer.spec.podMetadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: operator.victoriametrics.com, kind: VLCluster, plural: vlclusters}
paused:
  - {path: $.spec.paused, equals: true}
rules:
  - workload: {labels: {app.kubernetes.io/name: vlinsert}}
    requires: $.spec.vlinsert
    path: $.spec.vlinsert.podMetadata.annotations
  - workload: {labels: {app.kubernetes.io/name: vlselect}}
    requires: $.spec.vlselect
    path: $.spec.vlselect.podMetadata.annotations
  - workload: {labels: {app.kubernetes.io/name: vlstorage}}
    requires: $.spec.vlstorage
    path: $.spec.vlstorage.podMetadata.annotations
  - workload: {labels: {app.kubernetes.io/name: vlclusterlb-vmauth-balancer}}
    requires: $.spec.requestsLoadBalancer
    path: $.spec.requestsLoadBalancer.spec.podMetadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: operator.victoriametrics.com, kind: VTCluster, plural: vtclusters}
paused:
  - {path: $.spec.paused, equals: true}
rules:
  - workload: {labels: {app.kubernetes.io/name: vtinsert}}
    requires: $.spec.insert
    path: $.spec.insert.podMetadata.annotations
  - workload: {labels: {app.kubernetes.io/name: vtselect}}
    requires: $.spec.select
    path: $.spec.select.podMetadata.annotations
  - workload: {labels: {app.kubernetes.io/name: vtstorage}}
    requires: $.spec.storage
    path: $.spec.storage.podMetadata.annotations
  - workload: {labels: {app.kubernetes.io/name: vtclusterlb-vmauth-balancer}}
    requires: $.spec.requestsLoadBalancer
    path: $.spec.requestsLoadBalancer.spec.podMetadata.annotations
