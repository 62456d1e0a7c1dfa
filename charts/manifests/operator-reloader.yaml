# Generated from the chart's defaults. Set the image before you apply it.
apiVersion: v1
kind: Namespace
metadata:
  name: operator-reloader
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "operator-reloader"
  namespace: "operator-reloader"
  labels:
    app.kubernetes.io/instance: operator-reloader
    app.kubernetes.io/name: operator-reloader
    app.kubernetes.io/version: 0.2.0
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: "operator-reloader-mappings"
  namespace: "operator-reloader"
  labels:
    app.kubernetes.io/instance: operator-reloader
    app.kubernetes.io/name: operator-reloader
    app.kubernetes.io/version: 0.2.0
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: "reloadreports.operator-reloader.io"
  labels:
    app.kubernetes.io/instance: operator-reloader
    app.kubernetes.io/name: operator-reloader
    app.kubernetes.io/version: 0.2.0
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: operator-reloader.io
  names:
    kind: ReloadReport
    plural: reloadreports
    singular: reloadreport
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.summary.targets
      name: Targets
      type: integer
    - jsonPath: .status.summary.current
      name: Current
      type: integer
    - jsonPath: .status.summary.stalePods
      name: Stale pods
      type: integer
    - jsonPath: .status.summary.worst
      name: Worst
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: The state of a namespace's reloads. operator-reloader writes it,
          and undoes any edit.
        properties:
          status:
            properties:
              omitted:
                description: How many targets did not fit.
                type: integer
              summary:
                description: Counts of all targets, and the one that most needs attention.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              targets:
                description: Each target's state, reason, causes and stale pods, the
                  worst first.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
            type: object
            x-kubernetes-preserve-unknown-fields: true
        type: object
    served: true
    storage: true
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "operator-reloader:operator-reloader"
  labels:
    app.kubernetes.io/instance: operator-reloader
    app.kubernetes.io/name: operator-reloader
    app.kubernetes.io/version: 0.2.0
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  - apiGroups: [argoproj.io]
    resources: [applications]
    verbs: [list, watch]
  - apiGroups: [helm.toolkit.fluxcd.io]
    resources: [helmreleases]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: ["configmaps","secrets"]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [replicationcontrollers, services]
    verbs: [list]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [list]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  - apiGroups: [operator-reloader.io]
    resources: [reloadreports]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [batch]
    resources: [cronjobs]
    verbs: [get, list, watch]
  # argo-events
  - apiGroups: ["argoproj.io"]
    resources: ["eventbus","eventsources","sensors"]
    verbs: ["get","list","watch","patch"]
  # argo-rollouts
  - apiGroups: ["argoproj.io"]
    resources: ["rollouts"]
    verbs: ["get","list","watch","patch"]
  # argocd
  - apiGroups: ["argoproj.io"]
    resources: ["argocds"]
    verbs: ["get","list","watch","patch"]
  # cassandra
  - apiGroups: ["cassandra.datastax.com"]
    resources: ["cassandradatacenters"]
    verbs: ["get","list","watch","patch"]
  # clickhouse
  - apiGroups: ["clickhouse.altinity.com"]
    resources: ["clickhouseinstallations"]
    verbs: ["get","list","watch","patch"]
  # cloudnative-pg
  - apiGroups: ["postgresql.cnpg.io"]
    resources: ["clusters","poolers"]
    verbs: ["get","list","watch","patch"]
  # crunchy
  - apiGroups: ["postgres-operator.crunchydata.com"]
    resources: ["pgadmins","postgresclusters"]
    verbs: ["get","list","watch","patch"]
  # datadog
  - apiGroups: ["datadoghq.com"]
    resources: ["datadogagents"]
    verbs: ["get","list","watch","patch"]
  - apiGroups: ["datadoghq.com"]
    resources: ["datadogagentinternals"]
    verbs: ["list","watch"]
  # dragonfly
  - apiGroups: ["dragonflydb.io"]
    resources: ["dragonflies"]
    verbs: ["get","list","watch","patch"]
  # eck
  - apiGroups: ["agent.k8s.elastic.co"]
    resources: ["agents"]
    verbs: ["get","list","watch","patch"]
  - apiGroups: ["apm.k8s.elastic.co"]
    resources: ["apmservers"]
    verbs: ["get","list","watch","patch"]
  - apiGroups: ["beat.k8s.elastic.co"]
    resources: ["beats"]
    verbs: ["get","list","watch","patch"]
  - apiGroups: ["elasticsearch.k8s.elastic.co"]
    resources: ["elasticsearches"]
    verbs: ["get","list","watch","patch"]
  - apiGroups: ["enterprisesearch.k8s.elastic.co"]
    resources: ["enterprisesearches"]
    verbs: ["get","list","watch","patch"]
  - apiGroups: ["kibana.k8s.elastic.co"]
    resources: ["kibanas"]
    verbs: ["get","list","watch","patch"]
  - apiGroups: ["logstash.k8s.elastic.co"]
    resources: ["logstashes"]
    verbs: ["get","list","watch","patch"]
  - apiGroups: ["maps.k8s.elastic.co"]
    resources: ["elasticmapsservers"]
    verbs: ["get","list","watch","patch"]
  # flagger
  - apiGroups: ["flagger.app"]
    resources: ["canaries"]
    verbs: ["get","list","watch"]
  # fluent
  - apiGroups: ["fluentbit.fluent.io"]
    resources: ["collectors","fluentbits"]
    verbs: ["get","list","watch","patch"]
  - apiGroups: ["fluentd.fluent.io"]
    resources: ["fluentds"]
    verbs: ["get","list","watch","patch"]
  # gateway-api
  - apiGroups: ["gateway.networking.k8s.io"]
    resources: ["gateways"]
    verbs: ["get","list","watch","patch"]
  # grafana
  - apiGroups: ["grafana.integreatly.org"]
    resources: ["grafanas"]
    verbs: ["get","list","watch","patch"]
  # jaeger
  - apiGroups: ["jaegertracing.io"]
    resources: ["jaegers"]
    verbs: ["get","list","watch","patch"]
  # keycloak
  - apiGroups: ["k8s.keycloak.org"]
    resources: ["keycloaks"]
    verbs: ["get","list","watch","patch"]
  # knative
  - apiGroups: ["serving.knative.dev"]
    resources: ["configurations","services"]
    verbs: ["get","list","watch","patch"]
  - apiGroups: ["serving.knative.dev"]
    resources: ["revisions"]
    verbs: ["list","watch"]
  # kong
  - apiGroups: ["gateway-operator.konghq.com"]
    resources: ["dataplanes"]
    verbs: ["get","list","watch","patch"]
  # kserve
  - apiGroups: ["serving.kserve.io"]
    resources: ["inferenceservices"]
    verbs: ["get","list","watch","patch"]
  # kubernetes
  - apiGroups: ["apps"]
    resources: ["daemonsets","deployments","statefulsets"]
    verbs: ["get","list","watch","patch"]
  # leaderworkerset
  - apiGroups: ["leaderworkerset.x-k8s.io"]
    resources: ["leaderworkersets"]
    verbs: ["get","list","watch","patch"]
  # logging
  - apiGroups: ["logging-extensions.banzaicloud.io"]
    resources: ["hosttailers"]
    verbs: ["get","list","watch","patch"]
  - apiGroups: ["logging.banzaicloud.io"]
    resources: ["fluentdconfigs","syslogngconfigs"]
    verbs: ["get","list","watch","patch"]
  - apiGroups: ["logging-extensions.banzaicloud.io"]
    resources: ["eventtailers"]
    verbs: ["get","list","watch","patch"]
  - apiGroups: ["logging.banzaicloud.io"]
    resources: ["fluentbitagents","loggings"]
    verbs: ["get","list","watch","patch"]
  # mariadb
  - apiGroups: ["k8s.mariadb.com"]
    resources: ["mariadbs","maxscales"]
    verbs: ["get","list","watch","patch"]
  # milvus
  - apiGroups: ["milvus.io"]
    resources: ["milvuses"]
    verbs: ["get","list","watch","patch"]
  # mongodb-community
  - apiGroups: ["mongodbcommunity.mongodb.com"]
    resources: ["mongodbcommunity"]
    verbs: ["get","list","watch","patch"]
  # openkruise
  - apiGroups: ["apps.kruise.io"]
    resources: ["clonesets","statefulsets"]
    verbs: ["get","list","watch","patch"]
  # opensearch
  - apiGroups: ["opensearch.opster.io"]
    resources: ["opensearchclusters"]
    verbs: ["get","list","watch","patch"]
  - apiGroups: ["opensearch.org"]
    resources: ["opensearchclusters"]
    verbs: ["get","list","watch","patch"]
  # openshift
  - apiGroups: ["apps.openshift.io"]
    resources: ["deploymentconfigs"]
    verbs: ["get","list","watch","patch"]
  # opentelemetry
  - apiGroups: ["opentelemetry.io"]
    resources: ["opampbridges","opentelemetrycollectors","targetallocators"]
    verbs: ["get","list","watch","patch"]
  # percona
  - apiGroups: ["psmdb.percona.com"]
    resources: ["perconaservermongodbs"]
    verbs: ["get","list","watch","patch"]
  # percona-postgresql
  - apiGroups: ["pgv2.percona.com"]
    resources: ["perconapgclusters"]
    verbs: ["get","list","watch","patch"]
  - apiGroups: ["upstream.pgv2.percona.com"]
    resources: ["postgresclusters"]
    verbs: ["list","watch"]
  # percona-xtradb
  - apiGroups: ["pxc.percona.com"]
    resources: ["perconaxtradbclusters"]
    verbs: ["get","list","watch","patch"]
  # prometheus
  - apiGroups: ["monitoring.coreos.com"]
    resources: ["alertmanagers","prometheusagents","prometheuses","thanosrulers"]
    verbs: ["get","list","watch","patch"]
  # rabbitmq
  - apiGroups: ["rabbitmq.com"]
    resources: ["rabbitmqclusters"]
    verbs: ["get","list","watch","patch"]
  # redis
  - apiGroups: ["redis.redis.opstreelabs.in"]
    resources: ["redis","redisclusters","redisreplications","redissentinels"]
    verbs: ["get","list","watch","patch"]
  # redpanda
  - apiGroups: ["cluster.redpanda.com"]
    resources: ["consoles","redpandas"]
    verbs: ["get","list","watch","patch"]
  # rook
  - apiGroups: ["ceph.rook.io"]
    resources: ["cephclusters","cephfilesystems","cephobjectstores"]
    verbs: ["get","list","watch","patch"]
  # scylla
  - apiGroups: ["scylla.scylladb.com"]
    resources: ["scyllaclusters","scylladbdatacenters"]
    verbs: ["get","list","watch","patch"]
  # solr
  - apiGroups: ["solr.apache.org"]
    resources: ["solrclouds","solrprometheusexporters"]
    verbs: ["get","list","watch","patch"]
  # strimzi
  - apiGroups: ["core.strimzi.io"]
    resources: ["strimzipodsets"]
    verbs: ["get","list","watch","patch"]
  - apiGroups: ["kafka.strimzi.io"]
    resources: ["kafkabridges","kafkaconnects","kafkamirrormaker2s","kafkanodepools","kafkas"]
    verbs: ["get","list","watch","patch"]
  # tidb
  - apiGroups: ["pingcap.com"]
    resources: ["tidbclusters"]
    verbs: ["get","list","watch","patch"]
  # vault
  - apiGroups: ["vault.banzaicloud.com"]
    resources: ["vaults"]
    verbs: ["get","list","watch","patch"]
  # victoriametrics
  - apiGroups: ["operator.victoriametrics.com"]
    resources: ["vlagents","vlclusters","vldistributed","vlsingles","vmagents","vmalertmanagers","vmalerts","vmanomalies","vmauths","vmclusters","vmdistributed","vmsingles","vtclusters","vtsingles"]
    verbs: ["get","list","watch","patch"]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "operator-reloader:operator-reloader:operators"
  labels:
    app.kubernetes.io/instance: operator-reloader
    app.kubernetes.io/name: operator-reloader
    app.kubernetes.io/version: 0.2.0
aggregationRule:
  clusterRoleSelectors:
    - matchLabels:
        operator-reloader.io/aggregate-to-controller: "true"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "operator-reloader:operator-reloader:view"
  labels:
    app.kubernetes.io/instance: operator-reloader
    app.kubernetes.io/name: operator-reloader
    app.kubernetes.io/version: 0.2.0
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [operator-reloader.io]
    resources: [reloadreports]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "operator-reloader:operator-reloader"
  labels:
    app.kubernetes.io/instance: operator-reloader
    app.kubernetes.io/name: operator-reloader
    app.kubernetes.io/version: 0.2.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "operator-reloader:operator-reloader"
subjects:
  - kind: ServiceAccount
    name: "operator-reloader"
    namespace: "operator-reloader"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "operator-reloader:operator-reloader:operators"
  labels:
    app.kubernetes.io/instance: operator-reloader
    app.kubernetes.io/name: operator-reloader
    app.kubernetes.io/version: 0.2.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "operator-reloader:operator-reloader:operators"
subjects:
  - kind: ServiceAccount
    name: "operator-reloader"
    namespace: "operator-reloader"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "operator-reloader-state"
  namespace: "operator-reloader"
  labels:
    app.kubernetes.io/instance: operator-reloader
    app.kubernetes.io/name: operator-reloader
    app.kubernetes.io/version: 0.2.0
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, create, update, delete]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: ["operator-reloader-key"]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: ["operator-reloader"]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "operator-reloader:view"
  namespace: "operator-reloader"
  labels:
    app.kubernetes.io/instance: operator-reloader
    app.kubernetes.io/name: operator-reloader
    app.kubernetes.io/version: 0.2.0
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: ["operator-reloader"]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "operator-reloader-state"
  namespace: "operator-reloader"
  labels:
    app.kubernetes.io/instance: operator-reloader
    app.kubernetes.io/name: operator-reloader
    app.kubernetes.io/version: 0.2.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "operator-reloader-state"
subjects:
  - kind: ServiceAccount
    name: "operator-reloader"
    namespace: "operator-reloader"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "operator-reloader:view"
  namespace: "operator-reloader"
  labels:
    app.kubernetes.io/instance: operator-reloader
    app.kubernetes.io/name: operator-reloader
    app.kubernetes.io/version: 0.2.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "operator-reloader:view"
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: "system:authenticated"
---
apiVersion: v1
kind: Service
metadata:
  name: "operator-reloader"
  namespace: "operator-reloader"
  labels:
    app.kubernetes.io/instance: operator-reloader
    app.kubernetes.io/name: operator-reloader
    app.kubernetes.io/version: 0.2.0
spec:
  selector:
    app.kubernetes.io/name: "operator-reloader"
    app.kubernetes.io/instance: "operator-reloader"
  ports:
    - name: metrics
      port: 9090
      targetPort: metrics
      protocol: TCP
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "operator-reloader"
  namespace: "operator-reloader"
  labels:
    app.kubernetes.io/instance: operator-reloader
    app.kubernetes.io/name: operator-reloader
    app.kubernetes.io/version: 0.2.0
spec:
  replicas: 1
  revisionHistoryLimit: 3
  selector:
    matchLabels:
      app.kubernetes.io/name: "operator-reloader"
      app.kubernetes.io/instance: "operator-reloader"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: operator-reloader
        app.kubernetes.io/name: operator-reloader
        app.kubernetes.io/version: 0.2.0
    spec:
      serviceAccountName: "operator-reloader"
      automountServiceAccountToken: true
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: controller
          image: "operator-reloader:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - --brake-reloads=5
            - --brake-window=10m
            - --canary=true
            - --canary-soak=15s
            - --certificates=guard
            - --delay=2s
            - --deploy-wait=2m
            - --instance=operator-reloader
            - --log-format=text
            - --log-level=info
            - --metrics-addr=:9090
            - --on-revert=auto
            - --reload-strategy=annotations
            - --rollout-timeout=15m
            - --stamp-key=operator-reloader.io/stamp
            - --state-namespace=operator-reloader
            - --track=keys
            - --mappings-dir=/mappings/values
            - --metrics-token-file=/metrics-token/token
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
          ports:
            - name: metrics
              containerPort: 9090
              protocol: TCP
          livenessProbe:
            failureThreshold: 6
            httpGet:
              path: /live
              port: metrics
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            periodSeconds: 5
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
            - name: mappings
              mountPath: /mappings/values
              readOnly: true
            - name: metrics-token
              mountPath: /metrics-token
              readOnly: true
      volumes:
        - name: mappings
          configMap:
            name: operator-reloader-mappings
        - name: metrics-token
          secret:
            secretName: "operator-reloader-metrics"
            optional: true
      nodeSelector:
        kubernetes.io/os: linux
