{{- if .Values.rbac.create }}
{{- $state := printf "%s-state" (include "operator-reloader.fullname" .) }}
{{- include "operator-reloader.grant" (dict "root" . "name" $state "namespace" .Release.Namespace "rules" (include "operator-reloader.stateRules" .)) }}
{{- $name := include "operator-reloader.qualifiedName" . }}
{{- range .Values.scope.namespaces }}
{{- include "operator-reloader.grant" (dict "root" $ "name" $name "namespace" . "rules" (printf "%s\n%s" (include "operator-reloader.ownNamespaceRule" .) (include "operator-reloader.watchRules" $))) }}
{{- else }}
{{- include "operator-reloader.grant" (dict "root" . "name" $name "namespace" "" "rules" (include "operator-reloader.clusterRules" .)) }}
{{- if dig "rbac" "aggregate" true .Values.AsMap }}
{{- $operators := dict "root" . "name" $name "suffix" ":operators" "namespace" "" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "operator-reloader.metadata" $operators }}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels:
        operator-reloader.io/aggregate-to-controller: "true"
{{- include "operator-reloader.binding" $operators }}
{{- end }}
{{- end }}
{{- end }}
