# values.schema.json and the table in README.md are generated from this file.
# "--" starts a value's description; "@schema" adds to the type that its default implies.

scope:
  # -- Watch only these namespaces, with a Role in each and no ClusterRole. Empty means the whole cluster.
  # @schema {"items": {"type": "string", "pattern": "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"}, "uniqueItems": true}
  namespaces: []
  # -- Namespaces to leave alone when watching the whole cluster.
  # @schema {"items": {"type": "string"}}
  ignoreNamespaces: []
  # -- Label selector for namespaces when watching the whole cluster.
  namespaceSelector: ""
  # -- Label selector for the ConfigMaps and Secrets that count.
  resourceLabelSelector: ""
  # -- Track Secrets. When false, the controller can read no Secret but its own key.
  secrets: true
  # -- Track ConfigMaps.
  configMaps: true
  # -- Track Secrets Store CSI rotations.
  csi: false
  # -- Recreate running Jobs that opt in.
  jobs: true
  # -- Start a Job from CronJobs that opt in.
  cronJobs: true

# -- Built-in operators by name, each true or false. One that is off has neither a mapping nor any rights.
# @schema {"additionalProperties": {"type": "boolean"}}
operators: {}
# -- Whether the built-in operators not named under `operators` are on.
operatorsEnabledByDefault: true

# -- Your own mappings by name, without `apiVersion` and `kind`. Each brings its own rights; changing one restarts nothing.
# @schema {"propertyNames": {"pattern": "^[a-z0-9][-a-z0-9]*$"}, "additionalProperties": {"type": "object", "required": ["owner"], "properties": {"owner": {"type": "object", "required": ["group", "kind"]}}}}
mappings: {}
# -- ConfigMaps of mapping files in the release's namespace. Grant their rights with `rbac.extraRules`.
# @schema {"items": {"type": "string"}, "uniqueItems": true}
existingMappingConfigMaps: []

# -- Policies by name, each with its `rules`. They apply in the order of their names; changing one restarts no workload.
# @schema {"propertyNames": {"pattern": "^[a-z0-9][-a-z0-9]*$"}, "additionalProperties": {"type": "object", "required": ["rules"], "properties": {"rules": {"type": "array", "items": {"type": "object", "required": ["annotations"]}}}}}
policies: {}

evictions:
  # -- Grant the right to evict pods, which `strategy: evict` and the answer to a reverted stamp need.
  enabled: true

reports:
  # -- Grant the right to keep a ReloadReport in each namespace, and let the `view` role read it.
  enabled: true
  # -- Install its CRD, unless another installation has or `scope.namespaces` is set.
  installCRD: true
  # -- Groups that may read the Lease, by which a tenant's `status` tells whether the controller runs.
  # @schema {"items": {"type": "string"}}
  leaseReaders: [system:authenticated]

# Each of these is the flag of the same name.
settings:
  # -- Treat every workload as opted in.
  autoReloadAll: false
  # -- Reload when a source that is not required is deleted.
  reloadOnDelete: false
  # -- How plain workloads are stamped.
  # @schema {"enum": ["annotations", "env-vars"]}
  reloadStrategy: annotations
  # -- Count only the keys that pods consume, or every key of the object.
  # @schema {"enum": ["keys", "object"]}
  track: keys
  # -- The pod annotation that takes the stamp.
  stampKey: operator-reloader.io/stamp
  # -- How long sources must be quiet before a reload.
  delay: 2s
  # -- The longest that a reload waits for a Helm, Flux or Argo CD deploy, besides its hooks. `0s` is off, and drops the right to read Applications and HelmReleases.
  deployWait: 2m
  # -- When an unfinished reload counts as stalled.
  rolloutTimeout: 15m
  # -- What to do when the stamp keeps being removed. `auto` evicts where a target was opted in by name, if `evictions.enabled`.
  # @schema {"enum": ["auto", "report", "evict"]}
  onRevert: auto
  # -- Have the cheapest target of a namespace prove a change before the others get it.
  canary: true
  # -- How long a new pod must stay ready, with no restart, to prove a change.
  canarySoak: 15s
  # -- Reloads of one target within `brakeWindow` before backing off; 0 is off.
  brakeReloads: 5
  # -- The period over which `brakeReloads` counts.
  brakeWindow: 10m
  # -- Most reloads under way at once; 0 is unlimited.
  maxConcurrentRollouts: 0
  # -- Halt a change in every namespace after this many of its reloads have stalled; 0 is off.
  haltAfterFailures: 0
  # -- For TLS Secrets: `guard` against a bad new certificate, only `report` when stale pods' certificates expire, or `"off"`.
  # @schema {"enum": ["off", "report", "guard"]}
  certificates: guard
  # -- Least severe level that is logged.
  # @schema {"enum": ["trace", "debug", "info", "warn", "warning", "error", "fatal", "panic", ""]}
  logLevel: info
  # -- Log as text or JSON.
  # @schema {"enum": ["text", "json", "JSON", ""]}
  logFormat: text

alerts:
  # -- Name of a Secret that holds the URL to post alerts to. Empty means no alerts.
  urlSecret: ""
  # -- The URL's key in that Secret.
  urlKey: url
  # -- The format of an alert.
  # @schema {"enum": ["slack", "teams", "gchat", "raw"]}
  sink: raw
  # -- Text put before each alert, such as the cluster's name.
  additionalInfo: ""

webhook:
  # -- Name of a Secret that holds a URL to post to instead of reloading.
  urlSecret: ""
  # -- The URL's key in that Secret.
  urlKey: url

# -- More flags for the controller.
# @schema {"items": {"type": "string"}}
extraArgs: []
# -- More environment variables for the controller.
extraEnv: []
# -- More volumes for the pod.
extraVolumes: []
# -- More mounts for the container.
extraVolumeMounts: []

image:
  # -- Where you pushed the image.
  # @schema {"minLength": 1}
  repository: operator-reloader
  # -- Defaults to the chart's `appVersion`.
  tag: ""
  # -- Pins the image, and overrides the tag.
  # @schema {"pattern": "^(sha256:[0-9a-f]{64})?$"}
  digest: ""
  # -- When the node pulls the image.
  # @schema {"enum": ["Always", "IfNotPresent", "Never"]}
  pullPolicy: IfNotPresent
# -- Credentials for the image, as `- name: ...`.
imagePullSecrets: []

# -- Replaces the chart's name in labels and object names.
nameOverride: ""
# -- Replaces the objects' name. It also names the ledger, so changing it starts a new one.
fullnameOverride: ""
# -- Labels for every object.
commonLabels: {}
# -- Annotations for the Deployment.
deploymentAnnotations: {}
# -- Labels for the pods.
podLabels: {}
# -- Annotations for the pods.
podAnnotations: {}

# -- One replica leads and the others stand by.
replicaCount: 1
podDisruptionBudget:
  # -- Create a disruption budget when there is more than one replica.
  enabled: true
  # -- How many replicas a drain may take at once.
  # @schema {"type": ["integer", "string"]}
  maxUnavailable: 1
  # -- How many replicas a drain must leave. If set, it replaces `maxUnavailable`.
  # @schema {"type": ["integer", "string", "null"]}
  minAvailable: ""

# -- The container's requests and limits. The request covers 10,000 Secrets, and the limit is over three times what 100,000 take.
resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {memory: 256Mi}
# -- The pod's security context. The image's user is 65532.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
# -- The container's security context.
containerSecurityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
# -- Timing of the probe on `/live`.
livenessProbe: {periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
# -- Timing of the probe on `/readyz`.
readinessProbe: {periodSeconds: 5, timeoutSeconds: 5}

# -- Node labels that the pods require.
nodeSelector:
  kubernetes.io/os: linux
# -- The pods' affinity.
affinity: {}
# -- The pods' tolerations.
tolerations: []
# -- Empty means that several replicas prefer different nodes.
topologySpreadConstraints: []
# -- The pods' priority class.
priorityClassName: ""
# -- The pods' runtime class.
runtimeClassName: ""
# -- The pods' DNS settings.
dnsConfig: {}

serviceAccount:
  # -- Create the ServiceAccount.
  create: true
  # -- Defaults to the objects' name; required when `create` is false.
  name: ""
  # -- Annotations for the ServiceAccount.
  annotations: {}

rbac:
  # -- Create the roles and their bindings.
  create: true
  # -- More rules for the watched scope, as `operator-reloader mappings rbac` prints them.
  extraRules: []
  # -- Also grant every ClusterRole labelled `operator-reloader.io/aggregate-to-controller: "true"`, unless `scope.namespaces` is set.
  aggregate: true

metrics:
  # -- The port of `/metrics` and the probes.
  # @schema {"minimum": 1024, "maximum": 65535}
  port: 9090
  # -- Also count reloads by namespace, in `reloader_reload_executed_total_by_namespace`.
  byNamespace: false
  # -- The `job` label that monitors set and alert rules select. Defaults to `NAMESPACE/NAME`.
  job: ""
  # -- Name targets and namespaces in `/metrics` to every pod that asks. Otherwise that takes a token, which the monitors send.
  public: false
  # -- Your own Secret with that token under the key `token`. Empty means that the chart makes `NAME-metrics` for a monitor or a `job`.
  tokenSecret: ""

service:
  # -- Create a Service for the metrics port. The ServiceMonitor needs it.
  enabled: true
  # -- Annotations for the Service.
  annotations: {}

serviceMonitor:
  # -- Create a ServiceMonitor.
  enabled: false
  # -- Its namespace, if not the release's. It then sees names only if `metrics.tokenSecret` exists in both.
  namespace: ""
  # -- Labels by which your Prometheus selects it.
  labels: {}
  # -- How often to scrape.
  interval: 30s
  # -- Relabelling of the scraped series.
  metricRelabelings: []

podMonitor:
  # -- Create a PodMonitor, instead of a ServiceMonitor.
  enabled: false
  # -- Its namespace, if not the release's. It then sees names only if `metrics.tokenSecret` exists in both.
  namespace: ""
  # -- Labels by which your Prometheus selects it.
  labels: {}
  # -- How often to scrape.
  interval: 30s
  # -- Relabelling of the scraped series.
  metricRelabelings: []

prometheusRule:
  # -- Create a PrometheusRule with the alerts.
  enabled: false
  # -- Labels by which your Prometheus selects it.
  labels: {}
  # -- Labels for every alert.
  alertLabels: {severity: warning}
  # -- How long pods may be stale before an alert. Make it longer than your longest hold or gap between windows.
  staleSeconds: 3600
  # -- Where your team reads the troubleshooting page. If set, each alert links to a section of it.
  runbookUrl: ""

dashboard:
  # -- Create a ConfigMap with the Grafana dashboard.
  enabled: false
  # -- Labels by which Grafana's sidecar finds it.
  labels: {grafana_dashboard: "1"}
  # -- Annotations for the ConfigMap, such as its folder.
  annotations: {}

networkPolicy:
  # -- Create a NetworkPolicy.
  enabled: false
  # -- Peers that may reach the metrics port. Empty means any.
  from: []
  # -- Egress rules. The default allows DNS, the usual API server ports and HTTPS webhooks.
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
        # OpenShift's DNS pods listen here, and a policy sees the pod's port.
        - {port: 5353, protocol: UDP}
        - {port: 5353, protocol: TCP}
        - {port: 443, protocol: TCP}
        - {port: 6443, protocol: TCP}
        - {port: 8443, protocol: TCP}
