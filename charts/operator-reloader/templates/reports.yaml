{{- /* `dig`, because an upgrade with --reuse-values may bring no `reports` at all. */}}
{{- if and (dig "reports" "enabled" true .Values.AsMap) (not .Values.scope.namespaces) }}
{{- if dig "reports" "installCRD" true .Values.AsMap }}
{{- $crd := .Files.Get "files/reloadreports.yaml" | fromYaml }}
{{- $found := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $owner := dig "metadata" "annotations" dict $found }}
{{- $isOurs := and (eq (get $owner "meta.helm.sh/release-name") .Release.Name) (eq (get $owner "meta.helm.sh/release-namespace") .Release.Namespace) }}
{{- /* Installations share the CRD: the first one owns it, and leaves it behind for the others. */}}
{{- if or (not $found) $isOurs }}
---
apiVersion: {{ $crd.apiVersion }}
kind: {{ $crd.kind }}
{{ include "operator-reloader.metadata" (dict "root" . "name" $crd.metadata.name "namespace" "" "annotations" (dict "helm.sh/resource-policy" "keep")) }}
spec:
  {{- toYaml $crd.spec | nindent 2 }}
{{- end }}
{{- end }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "operator-reloader.metadata" (dict "root" . "name" (include "operator-reloader.qualifiedName" .) "suffix" ":view" "namespace" "" "labels" (dict "rbac.authorization.k8s.io/aggregate-to-view" "true")) }}
rules:
  - apiGroups: [operator-reloader.io]
    resources: [reloadreports]
    verbs: [get, list, watch]
{{- end }}
{{- end }}
{{- $readers := dig "reports" "leaseReaders" (list "system:authenticated") .Values.AsMap }}
{{- if and (dig "reports" "enabled" true .Values.AsMap) .Values.rbac.create $readers }}
{{- include "operator-reloader.grant" (dict "root" . "name" (include "operator-reloader.fullname" .) "suffix" ":view" "namespace" .Release.Namespace "groups" $readers "rules" (include "operator-reloader.leaseReaderRules" .)) }}
{{- end }}
