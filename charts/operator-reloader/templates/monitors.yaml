{{- range $kind, $monitor := dict "ServiceMonitor" .Values.serviceMonitor "PodMonitor" .Values.podMonitor }}
{{- if $monitor.enabled }}
{{- $namespace := $monitor.namespace | default $.Release.Namespace }}
apiVersion: monitoring.coreos.com/v1
kind: {{ $kind }}
{{ include "operator-reloader.metadata" (dict "root" $ "namespace" $namespace "labels" $monitor.labels) }}
spec:
  namespaceSelector:
    matchNames: [{{ quote $.Release.Namespace }}]
  selector:
    matchLabels:
      {{- include "operator-reloader.selectorLabels" $ | nindent 6 }}
  {{ ternary "endpoints" "podMetricsEndpoints" (eq $kind "ServiceMonitor") }}:
    - port: metrics
      interval: {{ quote $monitor.interval }}
      {{- /* A monitor can read a Secret only in its own namespace, and the chart's is in the release's. */}}
      {{- if and (not $.Values.metrics.public) (or $.Values.metrics.tokenSecret (eq $namespace $.Release.Namespace)) }}
      authorization:
        credentials:
          name: {{ include "operator-reloader.metricsSecret" $ | quote }}
          key: token
      {{- end }}
      # A series' namespace label names the watched namespace, not the controller's.
      honorLabels: true
      relabelings:
        - action: replace
          targetLabel: job
          replacement: {{ include "operator-reloader.job" $ | quote }}
      {{- with $monitor.metricRelabelings }}
      metricRelabelings:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
{{- end }}
