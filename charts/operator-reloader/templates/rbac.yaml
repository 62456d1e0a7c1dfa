{{- if .Values.rbac.create }}
{{- $state := printf "%s-state" (include "operator-reloader.fullname" .) }}
{{- include "operator-reloader.grant" (dict "root" . "name" $state "namespace" .Release.Namespace "rules" (include "operator-reloader.stateRules" .)) }}
{{- $name := include "operator-reloader.qualifiedName" . }}
{{- range .Values.scope.namespaces }}
{{- include "operator-reloader.grant" (dict "root" $ "name" $name "namespace" . "rules" (include "operator-reloader.watchRules" $)) }}
{{- else }}
{{- include "operator-reloader.grant" (dict "root" . "name" $name "namespace" "" "rules" (include "operator-reloader.clusterRules" .)) }}
{{- end }}
{{- end }}
