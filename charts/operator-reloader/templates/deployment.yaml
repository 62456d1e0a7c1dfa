{{- include "operator-reloader.validate" . -}}
apiVersion: apps/v1
kind: Deployment
{{ include "operator-reloader.metadata" (dict "root" . "annotations" .Values.deploymentAnnotations) }}
spec:
  replicas: {{ .Values.replicaCount }}
  revisionHistoryLimit: 3
  selector:
    matchLabels:
      {{- include "operator-reloader.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "operator-reloader.labels" (list . .Values.podLabels) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "operator-reloader.serviceAccountName" . | quote }}
      automountServiceAccountToken: true
      enableServiceLinks: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: controller
          image: {{ include "operator-reloader.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            {{- include "operator-reloader.args" . | nindent 12 }}
          env:
            {{- include "operator-reloader.env" . | nindent 12 }}
          ports:
            - name: metrics
              containerPort: {{ .Values.metrics.port }}
              protocol: TCP
          livenessProbe:
            {{- merge (dict "httpGet" (dict "path" "/live" "port" "metrics")) (.Values.livenessProbe | default dict) | toYaml | nindent 12 }}
          readinessProbe:
            {{- merge (dict "httpGet" (dict "path" "/readyz" "port" "metrics")) (.Values.readinessProbe | default dict) | toYaml | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.containerSecurityContext | nindent 12 }}
          volumeMounts:
            - name: mappings
              mountPath: /mappings/values
              readOnly: true
            {{- range $index, $name := .Values.existingMappingConfigMaps }}
            - name: mappings-{{ $index }}
              mountPath: {{ printf "/mappings/existing/%s" $name | quote }}
              readOnly: true
            {{- end }}
            {{- if .Values.policies }}
            - name: policies
              mountPath: /policies
              readOnly: true
            {{- end }}
            {{- if not .Values.metrics.public }}
            - name: metrics-token
              mountPath: /metrics-token
              readOnly: true
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: mappings
          configMap:
            name: {{ include "operator-reloader.fullname" . }}-mappings
        {{- range $index, $name := .Values.existingMappingConfigMaps }}
        - name: mappings-{{ $index }}
          configMap:
            name: {{ quote $name }}
        {{- end }}
        {{- if .Values.policies }}
        - name: policies
          configMap:
            name: {{ include "operator-reloader.fullname" . }}-policies
        {{- end }}
        {{- with include "operator-reloader.metricsSecret" . }}
        - name: metrics-token
          secret:
            secretName: {{ quote . }}
            optional: true
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- range $field, $value := pick .Values "imagePullSecrets" "nodeSelector" "affinity" "tolerations" "topologySpreadConstraints" "priorityClassName" "runtimeClassName" "dnsConfig" }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if and (gt (int .Values.replicaCount) 1) (not .Values.topologySpreadConstraints) }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "operator-reloader.selectorLabels" . | nindent 14 }}
      {{- end }}
