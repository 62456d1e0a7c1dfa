{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
{{ include "operator-reloader.metadata" (dict "root" . "name" (include "operator-reloader.serviceAccountName" .) "annotations" .Values.serviceAccount.annotations) }}
{{- end }}
