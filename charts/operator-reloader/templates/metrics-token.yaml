{{- /* Kubernetes makes up the token, so every rendering is the same. Its ServiceAccount is bound to no role. */}}
{{- $isScraped := or .Values.serviceMonitor.enabled .Values.podMonitor.enabled .Values.metrics.job }}
{{- if and $isScraped (include "operator-reloader.metricsSecret" .) (not .Values.metrics.tokenSecret) }}
apiVersion: v1
kind: ServiceAccount
{{ include "operator-reloader.metadata" (dict "root" . "suffix" "-metrics") }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
{{ include "operator-reloader.metadata" (dict "root" . "suffix" "-metrics" "annotations" (dict "kubernetes.io/service-account.name" (include "operator-reloader.metricsSecret" .))) }}
type: kubernetes.io/service-account-token
{{- end }}
