{{- /* Present even when empty, so that adding the first mapping leaves the pod template alone. */ -}}
apiVersion: v1
kind: ConfigMap
{{ include "operator-reloader.metadata" (dict "root" . "suffix" "-mappings") }}
{{- with .Values.mappings }}
data:
  {{- range $name, $mapping := . }}
  {{ $name }}.yaml: |
    apiVersion: operator-reloader.io/v1
    kind: Mapping
    {{- omit $mapping "apiVersion" "kind" | toYaml | nindent 4 }}
  {{- end }}
{{- end }}
