# Values that switch on every optional part of the chart.
scope:
  ignoreNamespaces: [kube-system, scratch]
  namespaceSelector: "reload in (yes,always)"
  resourceLabelSelector: "team=a"
  csi: true
  jobs: false
operators: {argo-rollouts: false, victoriametrics: false}
mappings:
  proxy:
    owner: {group: example.com, kind: Proxy}
    through: [{group: example.com, kind: Mesh}, {group: example.com, kind: Index, plural: indices}]
    rules: [{path: $.spec.podAnnotations}]
existingMappingConfigMaps: [team.mappings]
evictions: {enabled: true}
settings:
  autoReloadAll: true
  reloadOnDelete: true
  onRevert: evict
  brakeReloads: 0
  maxConcurrentRollouts: 1000000
  haltAfterFailures: 2
  logLevel: warning
  logFormat: json
alerts: {urlSecret: hooks, sink: slack, additionalInfo: 'cluster: "a"'}
webhook: {urlSecret: hooks, urlKey: other}
extraArgs: [--lease-duration=30s]
extraEnv: [{name: EXTRA, value: "1"}]
extraVolumes: [{name: extra, emptyDir: {}}]
extraVolumeMounts: [{name: extra, mountPath: /extra}]
image: {digest: "sha256:0000000000000000000000000000000000000000000000000000000000000000"}
imagePullSecrets: [{name: pull}]
commonLabels: {team: platform}
deploymentAnnotations: {a: b}
podLabels: {app.kubernetes.io/name: must-not-win}
podAnnotations: {a: b}
replicaCount: 2
podDisruptionBudget: {maxUnavailable: 50%}
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 1, preference: {matchExpressions: [{key: infra, operator: Exists}]}}
tolerations: [{key: infra, operator: Exists}]
priorityClassName: system-cluster-critical
dnsConfig: {options: [{name: ndots, value: "1"}]}
rbac:
  extraRules: [{apiGroups: [example.com], resources: [gadgets], verbs: [get]}]
metrics: {byNamespace: true}
serviceMonitor:
  enabled: true
  labels: {release: stack}
  metricRelabelings: [{action: drop, sourceLabels: [__name__], regex: reloader_.*}]
prometheusRule: {enabled: true}
dashboard: {enabled: true}
networkPolicy:
  enabled: true
  from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
