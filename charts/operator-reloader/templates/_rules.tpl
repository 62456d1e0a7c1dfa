{{/* The rules for the watched scope: the cluster, or each listed namespace. */}}
{{- define "operator-reloader.watchRules" -}}
{{- $scope := .Values.scope -}}
- apiGroups: [""]
  resources: {{ list (ternary "configmaps" "" $scope.configMaps) (ternary "secrets" "" $scope.secrets) | compact | toJson }}
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [replicationcontrollers, services]
  verbs: [list]
- apiGroups: [apps]
  resources: [replicasets]
  verbs: [list]
{{- /* A namespace's admin holds only the core API's right to Events. */}}
- apiGroups: [{{ if $scope.namespaces }}""{{ else }}events.k8s.io{{ end }}]
  resources: [events]
  verbs: [create]
{{- if dig "reports" "enabled" true .Values.AsMap }}
- apiGroups: [operator-reloader.io]
  resources: [reloadreports]
  verbs: [list, watch, create, update, delete]
{{- end }}
{{- if .Values.evictions.enabled }}
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
{{- end }}
{{- if $scope.jobs }}
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, list, watch, create, patch, delete]
{{- else if $scope.cronJobs }}
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, list, create, delete]
{{- end }}
{{- if $scope.cronJobs }}
- apiGroups: [batch]
  resources: [cronjobs]
  verbs: [get, list, watch]
{{- end }}
{{- if $scope.csi }}
- apiGroups: [secrets-store.csi.x-k8s.io]
  resources: [secretproviderclasses, secretproviderclasspodstatuses]
  verbs: [list, watch]
{{- end }}
{{- $off := include "operator-reloader.disabledOperators" . | splitList "," }}
{{- range $name, $rules := .Files.Get "files/rules.json" | fromJson }}
{{- if not (has $name $off) }}
# {{ $name }}
{{- range $rules }}
{{- /* The rules for Jobs and CronJobs are above, where each can be switched off. */}}
{{- if not (has "batch" .apiGroups) }}
- apiGroups: {{ toJson .apiGroups }}
  resources: {{ toJson .resources }}
  verbs: {{ toJson .verbs }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- range $name, $mapping := .Values.mappings }}
# mappings.{{ $name }}
{{ include "operator-reloader.kindRule" (list $name $mapping.owner "[get, list, watch, patch]") }}
{{- range $mapping.through }}
{{ include "operator-reloader.kindRule" (list $name . "[list, watch]") }}
{{- end }}
{{- end }}
{{- with .Values.rbac.extraRules }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* Takes a mapping's name, a kind in it, and verbs. Discovery is out of reach, so the plural is given or guessed. */}}
{{- define "operator-reloader.kindRule" -}}
{{- $kind := index . 1 }}
{{- $singular := lower $kind.kind }}
{{- $plural := print $singular "s" }}
{{- if regexMatch "(s|x|z|ch|sh)$" $singular }}
{{- $plural = print $singular "es" }}
{{- else if regexMatch "[^aeiou]y$" $singular }}
{{- $plural = print (trimSuffix "y" $singular) "ies" }}
{{- end }}
{{- $plural = $kind.plural | default $plural }}
{{- if contains "*" (print $kind.group $plural) }}
{{- fail (printf "mappings.%s has a wildcard: name one group and one kind" (index . 0)) }}
{{- end -}}
- apiGroups: [{{ $kind.group | default "" | quote }}]
  resources: [{{ quote $plural }}]
  verbs: {{ index . 2 }}
{{- end }}

{{/* A role and its binding. Takes root, name, namespace ("" for the cluster) and rules. */}}
{{- define "operator-reloader.grant" -}}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ include "operator-reloader.metadata" . }}
rules:
  {{- .rules | nindent 2 }}
{{- include "operator-reloader.binding" . }}
{{- end }}

{{/* Binds the role of the same name to the controller, or to `groups` if there are any. */}}
{{- define "operator-reloader.binding" -}}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "operator-reloader.metadata" . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ print .name (.suffix | default "") | quote }}
subjects:
  {{- range .groups }}
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: {{ quote . }}
  {{- else }}
  - kind: ServiceAccount
    name: {{ include "operator-reloader.serviceAccountName" .root | quote }}
    namespace: {{ quote .root.Release.Namespace }}
  {{- end }}
{{- end }}

{{/* Takes a namespace's name. A Role cannot grant a list of Namespaces, but it can grant its own. */}}
{{- define "operator-reloader.ownNamespaceRule" -}}
- apiGroups: [""]
  resources: [namespaces]
  resourceNames: [{{ quote . }}]
  verbs: [get, watch]
{{- end }}

{{- define "operator-reloader.clusterRules" -}}
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list, watch]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [list, watch]
{{- if ne (toString .Values.settings.deployWait) "0s" }}
- apiGroups: [argoproj.io]
  resources: [applications]
  verbs: [list, watch]
- apiGroups: [helm.toolkit.fluxcd.io]
  resources: [helmreleases]
  verbs: [list, watch]
{{- end }}
{{ include "operator-reloader.watchRules" . }}
{{- end }}

{{/* RBAC cannot limit a create by name, and the ledger's shards are named as it grows. */}}
{{- define "operator-reloader.stateRules" -}}
{{- $instance := include "operator-reloader.fullname" . -}}
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, create, update, delete]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ printf "%s-key" $instance | quote }}]
  verbs: [get]
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ quote $instance }}]
  verbs: [get, update]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
{{- end }}

{{- define "operator-reloader.leaseReaderRules" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ include "operator-reloader.fullname" . | quote }}]
  verbs: [get]
{{- end }}
