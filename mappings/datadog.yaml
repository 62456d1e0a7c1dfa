apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: datadoghq.com, kind: DatadogAgent, plural: datadogagents}
through:
  - {group: datadoghq.com, kind: DatadogAgentInternal, plural: datadogagentinternals}
# The operator rolls nothing when the keys in spec.global.credentials change.
track:
  - {kind: Secret, readOnce: true}
# Any edit of the spec would abort the experiment.
paused:
  - {path: $.status.experiment.phase, equals: running}
rules:
  - workload: {labels: {agent.datadoghq.com/component: agent}}
    path: $.spec.override.nodeAgent.annotations
  - workload: {labels: {agent.datadoghq.com/component: cluster-agent}}
    path: $.spec.override.clusterAgent.annotations
  - workload: {labels: {agent.datadoghq.com/component: cluster-checks-runner}}
    path: $.spec.override.clusterChecksRunner.annotations
  - workload: {labels: {agent.datadoghq.com/component: otel-agent-gateway}}
    path: $.spec.override.otelAgentGateway.annotations
