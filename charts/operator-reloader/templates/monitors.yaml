{{- range $kind, $monitor := dict "ServiceMonitor" .Values.serviceMonitor "PodMonitor" .Values.podMonitor }}
{{- if $monitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: {{ $kind }}
{{ include "operator-reloader.metadata" (dict "root" $ "labels" $monitor.labels) }}
spec:
  selector:
    matchLabels:
      {{- include "operator-reloader.selectorLabels" $ | nindent 6 }}
  {{ ternary "endpoints" "podMetricsEndpoints" (eq $kind "ServiceMonitor") }}:
    - port: metrics
      interval: {{ quote $monitor.interval }}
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
