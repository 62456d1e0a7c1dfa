{{- define "operator-reloader.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* Also the controller's --instance. Short enough for the suffixes of the chart and the ledger. */}}
{{- define "operator-reloader.fullname" -}}
{{- $name := include "operator-reloader.name" . }}
{{- $derived := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) }}
{{- .Values.fullnameOverride | default $derived | trunc 53 | trimSuffix "-" }}
{{- end }}

{{/* For objects outside the release's namespace, which releases of one name would otherwise share. */}}
{{- define "operator-reloader.qualifiedName" -}}
{{ include "operator-reloader.fullname" . }}:{{ .Release.Namespace }}
{{- end }}

{{- define "operator-reloader.serviceAccountName" -}}
{{- if .Values.serviceAccount.create }}
{{- .Values.serviceAccount.name | default (include "operator-reloader.fullname" .) }}
{{- else }}
{{- required "serviceAccount.name is empty: name an existing ServiceAccount, or set serviceAccount.create" .Values.serviceAccount.name }}
{{- end }}
{{- end }}

{{- define "operator-reloader.job" -}}
{{ .Values.metrics.job | default (printf "%s/%s" .Release.Namespace (include "operator-reloader.fullname" .)) }}
{{- end }}

{{/* The Secret whose token shows the names in /metrics. Empty if they are public. */}}
{{- define "operator-reloader.metricsSecret" -}}
{{- if not .Values.metrics.public }}
{{- .Values.metrics.tokenSecret | default (printf "%s-metrics" (include "operator-reloader.fullname" .)) }}
{{- end }}
{{- end }}

{{- define "operator-reloader.image" -}}
{{- with .Values.image }}
{{- if .digest }}{{ .repository }}@{{ .digest }}{{ else }}{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{- define "operator-reloader.selectorLabels" -}}
app.kubernetes.io/name: {{ include "operator-reloader.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the root and further labels. The selector's labels cannot be overridden. */}}
{{- define "operator-reloader.labels" -}}
{{- $root := index . 0 }}
{{- $chart := dict
  "app.kubernetes.io/version" $root.Chart.AppVersion
  "app.kubernetes.io/managed-by" $root.Release.Service
  "helm.sh/chart" (printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_") }}
{{- merge (include "operator-reloader.selectorLabels" $root | fromYaml) (index . 1 | default dict) $root.Values.commonLabels $chart | toYaml }}
{{- end }}

{{/* Takes root, and optionally name, namespace ("" for none), suffix, labels and annotations. */}}
{{- define "operator-reloader.metadata" -}}
metadata:
  name: {{ print (.name | default (include "operator-reloader.fullname" .root)) (.suffix | default "") | quote }}
  {{- with ternary .namespace .root.Release.Namespace (hasKey . "namespace") }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "operator-reloader.labels" (list .root .labels) | nindent 4 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
