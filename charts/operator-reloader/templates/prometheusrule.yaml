{{- if .Values.prometheusRule.enabled }}
{{- $text := .Files.Get "files/alerts.yaml"
  | replace "$JOB" (include "operator-reloader.job" . | quote)
  | replace "$STALE_SECONDS" (.Values.prometheusRule.staleSeconds | int64 | toString) }}
{{- $rules := ($text | fromYaml).rules }}
{{- range $rules }}
{{- if $.Values.prometheusRule.runbookUrl }}
{{- $_ := set .annotations "runbook_url" (replace "$RUNBOOK" $.Values.prometheusRule.runbookUrl .annotations.runbook_url) }}
{{- else }}
{{- $_ := unset .annotations "runbook_url" }}
{{- end }}
{{- $_ := set . "labels" ($.Values.prometheusRule.alertLabels | default dict) }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "operator-reloader.metadata" (dict "root" . "labels" .Values.prometheusRule.labels) }}
spec:
  groups:
    - name: operator-reloader
      rules:
        {{- toYaml $rules | nindent 8 }}
{{- end }}
