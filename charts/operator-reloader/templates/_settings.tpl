{{/* Refuses values that the schema allows one by one, but that cannot work together. */}}
{{- define "operator-reloader.validate" -}}
{{- $scope := .Values.scope }}
{{- if not (or $scope.secrets $scope.configMaps) }}
{{- fail "scope.secrets and scope.configMaps are both false: leave one on" }}
{{- end }}
{{- if and $scope.namespaces (or $scope.namespaceSelector $scope.ignoreNamespaces) }}
{{- fail "scope.namespaceSelector and scope.ignoreNamespaces apply to the whole cluster: remove them or scope.namespaces" }}
{{- end }}
{{- if and (eq .Values.settings.onRevert "evict") .Values.rbac.create (not .Values.evictions.enabled) }}
{{- fail "settings.onRevert is evict, which needs the right to evict: set evictions.enabled" }}
{{- end }}
{{- $name := include "operator-reloader.fullname" . }}
{{- $holder := dig "metadata" "annotations" "meta.helm.sh/release-name" .Release.Name (lookup "apps/v1" "Deployment" .Release.Namespace $name) }}
{{- if ne $holder .Release.Name }}
{{- fail (printf "the release %s already has a Deployment named %s here: leave out fullnameOverride, or choose another" $holder $name) }}
{{- end }}
{{- if and .Values.serviceMonitor.enabled .Values.podMonitor.enabled }}
{{- fail "serviceMonitor and podMonitor would scrape every pod twice: enable one" }}
{{- end }}
{{- if and .Values.serviceMonitor.enabled (not .Values.service.enabled) }}
{{- fail "serviceMonitor needs the Service: set service.enabled, or use podMonitor" }}
{{- end }}
{{- end }}

{{/* The built-in operators that are off, separated by commas. */}}
{{- define "operator-reloader.disabledOperators" -}}
{{- $known := without (.Files.Get "files/rules.json" | fromJson | keys) "kubernetes" | sortAlpha }}
{{- range $name, $_ := .Values.operators }}
{{- if not (has $name $known) }}
{{- fail (printf "operators.%s is not a built-in operator: choose from %s" $name (join ", " $known)) }}
{{- end }}
{{- end }}
{{- $off := list }}
{{- range $known }}
{{- if not (dig . $.Values.operatorsEnabledByDefault ($.Values.operators | default dict)) }}
{{- $off = append $off . }}
{{- end }}
{{- end }}
{{- join "," $off }}
{{- end }}

{{- define "operator-reloader.args" -}}
{{- $scope := .Values.scope }}
{{- $off := include "operator-reloader.disabledOperators" . }}
{{- $flags := dict
  "instance" (include "operator-reloader.fullname" .)
  "state-namespace" .Release.Namespace
  "metrics-addr" (printf ":%d" (int .Values.metrics.port))
  "namespaces" (join "," $scope.namespaces)
  "namespaces-to-ignore" (join "," $scope.ignoreNamespaces)
  "namespace-selector" $scope.namespaceSelector
  "resource-label-selector" $scope.resourceLabelSelector
  "resources-to-ignore" (print (ternary "" "secrets" $scope.secrets) (ternary "" "configmaps" $scope.configMaps))
  "ignored-workload-types" (list (ternary "" "jobs" $scope.jobs) (ternary "" "cronjobs" $scope.cronJobs) | compact | join ",")
  "enable-csi-integration" $scope.csi
  "disabled-operators" $off }}
{{- range $name, $value := .Values.settings }}
{{- $_ := set $flags (kebabcase $name) (ternary (int64 $value) $value (kindIs "float64" $value)) }}
{{- end }}
{{- if and (eq .Values.settings.onRevert "auto") .Values.rbac.create (not .Values.evictions.enabled) }}
{{- $_ := set $flags "on-revert" "report" }}
{{- end }}
{{- $args := list }}
{{- range $flag, $value := $flags }}
{{- /* An empty value is its flag's default, except where it turns the brake or the canaries off. */}}
{{- if or $value (has $flag (list "brake-reloads" "canary")) }}
{{- $args = append $args (printf "--%s=%v" $flag $value) }}
{{- end }}
{{- end }}
{{- $args = append $args "--mappings-dir=/mappings/values" }}
{{- range .Values.existingMappingConfigMaps }}
{{- $args = append $args (printf "--mappings-dir=/mappings/existing/%s" .) }}
{{- end }}
{{- if not .Values.metrics.public }}
{{- $args = append $args "--metrics-token-file=/metrics-token/token" }}
{{- end }}
{{- if .Values.policies }}
{{- $args = append $args "--policy-dir=/policies" }}
{{- end }}
{{- concat $args .Values.extraArgs | toYaml }}
{{- end }}

{{- define "operator-reloader.env" -}}
- name: POD_NAME
  valueFrom:
    fieldRef:
      fieldPath: metadata.name
{{- if .Values.metrics.byNamespace }}
- name: METRICS_COUNT_BY_NAMESPACE
  value: enabled
{{- end }}
{{- with .Values.alerts }}
{{- if .urlSecret }}
- name: ALERT_ON_RELOAD
  value: "true"
- name: ALERT_SINK
  value: {{ .sink }}
- name: ALERT_WEBHOOK_URL
  {{- include "operator-reloader.urlFromSecret" . | nindent 2 }}
{{- with .additionalInfo }}
- name: ALERT_ADDITIONAL_INFO
  value: {{ quote . }}
{{- end }}
{{- end }}
{{- end }}
{{- if .Values.webhook.urlSecret }}
- name: OPERATOR_RELOADER_WEBHOOK_URL
  {{- include "operator-reloader.urlFromSecret" .Values.webhook | nindent 2 }}
{{- end }}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "operator-reloader.urlFromSecret" -}}
valueFrom:
  secretKeyRef:
    name: {{ quote .urlSecret }}
    key: {{ quote .urlKey }}
{{- end }}
