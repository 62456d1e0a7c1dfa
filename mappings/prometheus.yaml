# The operator copies a resource's annotations to its workloads and never removes the copies, so those do not count.
# It mounts the web configuration that it generates by subPath, which the kubelet never refreshes.
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: monitoring.coreos.com, kind: Prometheus, plural: prometheuses}
workloadAnnotations: false
paused:
  - {path: $.spec.paused, equals: true}
track:
  - {readOnce: true}
hotReload:
  - {kind: Secret, namedAt: $.spec.web.tlsConfig.keySecret.name}
  - {kind: Secret, namedAt: $.spec.web.tlsConfig.cert.secret.name}
  - {kind: ConfigMap, namedAt: $.spec.web.tlsConfig.cert.configMap.name}
  - {kind: Secret, namedAt: $.spec.web.tlsConfig.client_ca.secret.name}
  - {kind: ConfigMap, namedAt: $.spec.web.tlsConfig.client_ca.configMap.name}
readAtStart:
  - {kind: Secret, namedAt: $.spec.secrets}
  - {kind: ConfigMap, namedAt: $.spec.configMaps}
  - {kind: Secret, namedAt: "$.spec.volumes[?@.secret.secretName].secret.secretName"}
  - {kind: ConfigMap, namedAt: "$.spec.volumes[?@.configMap.name].configMap.name"}
  - {kind: Secret, namedAt: "$.spec.volumes[?@.projected].projected.sources[?@.secret.name].secret.name"}
  - {kind: ConfigMap, namedAt: "$.spec.volumes[?@.projected].projected.sources[?@.configMap.name].configMap.name"}
loses:
  - what: all its samples, since it has no persistent storage; a volumeClaimTemplate in spec.storage would keep them
    unlessAny:
      - {path: $.spec.storage.volumeClaimTemplate.spec.resources.requests.storage}
rules:
  - path: $.spec.podMetadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: monitoring.coreos.com, kind: PrometheusAgent, plural: prometheusagents}
workloadAnnotations: false
paused:
  - {path: $.spec.paused, equals: true}
track:
  - {readOnce: true}
hotReload:
  - {kind: Secret, namedAt: $.spec.web.tlsConfig.keySecret.name}
  - {kind: Secret, namedAt: $.spec.web.tlsConfig.cert.secret.name}
  - {kind: ConfigMap, namedAt: $.spec.web.tlsConfig.cert.configMap.name}
  - {kind: Secret, namedAt: $.spec.web.tlsConfig.client_ca.secret.name}
  - {kind: ConfigMap, namedAt: $.spec.web.tlsConfig.client_ca.configMap.name}
readAtStart:
  - {kind: Secret, namedAt: $.spec.secrets}
  - {kind: ConfigMap, namedAt: $.spec.configMaps}
  - {kind: Secret, namedAt: "$.spec.volumes[?@.secret.secretName].secret.secretName"}
  - {kind: ConfigMap, namedAt: "$.spec.volumes[?@.configMap.name].configMap.name"}
  - {kind: Secret, namedAt: "$.spec.volumes[?@.projected].projected.sources[?@.secret.name].secret.name"}
  - {kind: ConfigMap, namedAt: "$.spec.volumes[?@.projected].projected.sources[?@.configMap.name].configMap.name"}
loses:
  - what: the samples that it has yet to send; a volumeClaimTemplate in spec.storage would keep them
    unlessAny:
      - {path: $.spec.storage.volumeClaimTemplate.spec.resources.requests.storage}
rules:
  - path: $.spec.podMetadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: monitoring.coreos.com, kind: Alertmanager, plural: alertmanagers}
workloadAnnotations: false
paused:
  - {path: $.spec.paused, equals: true}
track:
  - {readOnce: true}
hotReload:
  - {kind: Secret, namedAt: $.spec.secrets}
  - {kind: ConfigMap, namedAt: $.spec.configMaps}
  - {kind: Secret, namedAt: "$.spec.alertmanagerConfiguration.templates[?@.secret.name].secret.name"}
  - {kind: ConfigMap, namedAt: "$.spec.alertmanagerConfiguration.templates[?@.configMap.name].configMap.name"}
  - {kind: Secret, namedAt: $.spec.web.tlsConfig.keySecret.name}
  - {kind: Secret, namedAt: $.spec.web.tlsConfig.cert.secret.name}
  - {kind: ConfigMap, namedAt: $.spec.web.tlsConfig.cert.configMap.name}
  - {kind: Secret, namedAt: $.spec.web.tlsConfig.client_ca.secret.name}
  - {kind: ConfigMap, namedAt: $.spec.web.tlsConfig.client_ca.configMap.name}
readAtStart:
  - {kind: Secret, namedAt: $.spec.clusterTLS.server.client_ca.secret.name}
  - {kind: ConfigMap, namedAt: $.spec.clusterTLS.server.client_ca.configMap.name}
  - {kind: Secret, namedAt: $.spec.clusterTLS.client.ca.secret.name}
  - {kind: ConfigMap, namedAt: $.spec.clusterTLS.client.ca.configMap.name}
  - {kind: Secret, namedAt: "$.spec.volumes[?@.secret.secretName].secret.secretName"}
  - {kind: ConfigMap, namedAt: "$.spec.volumes[?@.configMap.name].configMap.name"}
  - {kind: Secret, namedAt: "$.spec.volumes[?@.projected].projected.sources[?@.secret.name].secret.name"}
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
owner: {group: monitoring.coreos.com, kind: ThanosRuler, plural: thanosrulers}
workloadAnnotations: false
paused:
  - {path: $.spec.paused, equals: true}
track:
  - {readOnce: true}
  # The remote-write settings, which Thanos reads at its start.
  - {kind: Secret, name: "thanos-ruler-${name}-config"}
rules:
  - path: $.spec.podMetadata.annotations
