{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
{{ include "operator-reloader.metadata" (dict "root" . "suffix" "-dashboard" "labels" .Values.dashboard.labels "annotations" .Values.dashboard.annotations) }}
data:
  operator-reloader.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
