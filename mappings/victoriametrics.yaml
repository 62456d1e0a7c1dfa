# The operator copies what each tlsConfig names into tls-assets-*, up to a minute later, and rolls nothing for it.
# A key comes or goes with a scrape target or a flag, and the pods then reload their configuration or roll anyway.
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: operator.victoriametrics.com, kind: VMAgent, plural: vmagents}
paused:
  - {path: $.spec.paused, equals: true}
track:
  - {kind: Secret, name: "tls-assets-*", existingKeysOnly: true}
hotReload:
  - {kind: ConfigMap, namedAt: $.spec.configMaps, unless: {path: $.spec.ingestOnlyMode, equals: true}}
readAtStart:
  - {kind: ConfigMap, namedAt: "$.spec.volumes[?@.configMap.name].configMap.name"}
  - {kind: ConfigMap, namedAt: "$.spec.volumes[?@.projected].projected.sources[?@.configMap.name].configMap.name"}
loses:
  - what: the samples in its queue, which is in an emptyDir; spec.statefulMode with spec.statefulStorage would keep them
    unlessAny:
      - {path: $.spec.statefulMode, equals: true}
      - {path: $.spec.remoteWriteSettings.tmpDataPath}
      - {path: "$.spec.volumes[?@.name == 'persistent-queue-data' && !@.emptyDir]"}
  - what: the samples in its queue, which is in an emptyDir; spec.statefulStorage would keep them
    unlessAny:
      - {path: $.spec.statefulStorage.volumeClaimTemplate.spec.resources.requests.storage}
      - {path: $.spec.remoteWriteSettings.tmpDataPath}
      - {path: "$.spec.volumes[?@.name == 'persistent-queue-data' && !@.emptyDir]"}
rules:
  - path: $.spec.podMetadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: operator.victoriametrics.com, kind: VMAlert, plural: vmalerts}
paused:
  - {path: $.spec.paused, equals: true}
track:
  - {kind: Secret, name: "tls-assets-*", existingKeysOnly: true}
# It has the reloading sidecar only if it selects rules.
hotReload:
  - {kind: ConfigMap, namedAt: $.spec.configMaps, when: {path: $.spec.selectAllByDefault, equals: true}}
  - {kind: ConfigMap, namedAt: $.spec.configMaps, when: {path: $.spec.ruleSelector}}
  - {kind: ConfigMap, namedAt: $.spec.configMaps, when: {path: $.spec.ruleNamespaceSelector}}
readAtStart:
  - {kind: ConfigMap, namedAt: "$.spec.volumes[?@.configMap.name].configMap.name"}
  - {kind: ConfigMap, namedAt: "$.spec.volumes[?@.projected].projected.sources[?@.configMap.name].configMap.name"}
rules:
  - path: $.spec.podMetadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: operator.victoriametrics.com, kind: VMAlertmanager, plural: vmalertmanagers}
paused:
  - {path: $.spec.paused, equals: true}
hotReload:
  - {kind: ConfigMap, namedAt: $.spec.configMaps}
  - {kind: ConfigMap, namedAt: "$.spec.templates[?@.name].name"}
readAtStart:
  - {kind: ConfigMap, namedAt: "$.spec.volumes[?@.configMap.name].configMap.name"}
  - {kind: ConfigMap, namedAt: "$.spec.volumes[?@.projected].projected.sources[?@.configMap.name].configMap.name"}
loses:
  - what: its silences, unless another replica passes them back; a volumeClaimTemplate in spec.storage would keep them
    unlessAny:
      - {path: $.spec.storage.volumeClaimTemplate.spec.resources.requests.storage}
rules:
  - path: $.spec.podMetadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: operator.victoriametrics.com, kind: VMAnomaly, plural: vmanomalies}
paused:
  - {path: $.spec.paused, equals: true}
track:
  - {kind: Secret, name: "tls-assets-*", existingKeysOnly: true}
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
track:
  - {kind: Secret, name: "tls-assets-*", existingKeysOnly: true}
loses:
  - what: all its samples, since it has no persistent storage; spec.storage would keep them
    unlessAny:
      - {path: $.spec.storage}
      - {path: $.spec.storageDataPath}
      - {path: "$.spec.volumes[?@.name == 'data' && !@.emptyDir]"}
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
loses:
  - what: all its logs, since it has no persistent storage; spec.storage would keep them
    unlessAny:
      - {path: $.spec.storage}
      - {path: $.spec.storageDataPath}
      - {path: "$.spec.volumes[?@.name == 'data' && !@.emptyDir]"}
rules:
  - path: $.spec.podMetadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: operator.victoriametrics.com, kind: VTSingle, plural: vtsingles}
paused:
  - {path: $.spec.paused, equals: true}
loses:
  - what: all its traces, since it has no persistent storage; spec.storage would keep them
    unlessAny:
      - {path: $.spec.storage}
      - {path: $.spec.storageDataPath}
      - {path: "$.spec.volumes[?@.name == 'data' && !@.emptyDir]"}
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
---
# These two overwrite the resources that they own. Nothing on a workload names its zone, so a stamp reaches all zones.
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: operator.victoriametrics.com, kind: VMDistributed, plural: vmdistributed}
paused:
  - {path: $.spec.paused, equals: true}
rules:
  - workload: {labels: {app.kubernetes.io/name: vmauth}}
    requires: $.spec.vmauth
    path: $.spec.vmauth.spec.podMetadata.annotations
  - workload: {labels: {app.kubernetes.io/name: vmagent}}
    path: $.spec.zoneCommon.vmagent.spec.podMetadata.annotations
  - workload: {labels: {app.kubernetes.io/name: vmsingle}}
    requires: $.spec.zoneCommon.vmsingle.spec
    path: $.spec.zoneCommon.vmsingle.spec.podMetadata.annotations
  - workload: {labels: {app.kubernetes.io/name: vminsert}}
    requires: $.spec.zoneCommon.vmcluster.spec.vminsert
    path: $.spec.zoneCommon.vmcluster.spec.vminsert.podMetadata.annotations
  - workload: {labels: {app.kubernetes.io/name: vmselect}}
    requires: $.spec.zoneCommon.vmcluster.spec.vmselect
    path: $.spec.zoneCommon.vmcluster.spec.vmselect.podMetadata.annotations
  - workload: {labels: {app.kubernetes.io/name: vmstorage}}
    requires: $.spec.zoneCommon.vmcluster.spec.vmstorage
    path: $.spec.zoneCommon.vmcluster.spec.vmstorage.podMetadata.annotations
  - workload: {labels: {app.kubernetes.io/name: vmclusterlb-vmauth-balancer}}
    requires: $.spec.zoneCommon.vmcluster.spec.requestsLoadBalancer
    path: $.spec.zoneCommon.vmcluster.spec.requestsLoadBalancer.spec.podMetadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: operator.victoriametrics.com, kind: VLDistributed, plural: vldistributed}
paused:
  - {path: $.spec.paused, equals: true}
rules:
  - workload: {labels: {app.kubernetes.io/name: vmauth}}
    requires: $.spec.vmauth
    path: $.spec.vmauth.spec.podMetadata.annotations
  - workload: {labels: {app.kubernetes.io/name: vlagent}}
    path: $.spec.zoneCommon.vlagent.spec.podMetadata.annotations
  - workload: {labels: {app.kubernetes.io/name: vlsingle}}
    requires: $.spec.zoneCommon.vlsingle.spec
    path: $.spec.zoneCommon.vlsingle.spec.podMetadata.annotations
  - workload: {labels: {app.kubernetes.io/name: vlinsert}}
    requires: $.spec.zoneCommon.vlcluster.spec.vlinsert
    path: $.spec.zoneCommon.vlcluster.spec.vlinsert.podMetadata.annotations
  - workload: {labels: {app.kubernetes.io/name: vlselect}}
    requires: $.spec.zoneCommon.vlcluster.spec.vlselect
    path: $.spec.zoneCommon.vlcluster.spec.vlselect.podMetadata.annotations
  - workload: {labels: {app.kubernetes.io/name: vlstorage}}
    requires: $.spec.zoneCommon.vlcluster.spec.vlstorage
    path: $.spec.zoneCommon.vlcluster.spec.vlstorage.podMetadata.annotations
  - workload: {labels: {app.kubernetes.io/name: vlclusterlb-vmauth-balancer}}
    requires: $.spec.zoneCommon.vlcluster.spec.requestsLoadBalancer
    path: $.spec.zoneCommon.vlcluster.spec.requestsLoadBalancer.spec.podMetadata.annotations
