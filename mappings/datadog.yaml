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
  # An override of a component that is later switched off is a conflict for good, so none is created for these two.
  # The operator rewrites a Deployment only when its own hash changes, so a stamp stays there.
  - workload: {labels: {agent.datadoghq.com/component: cluster-checks-runner}}
    requires: $.spec.override.clusterChecksRunner
    path: $.spec.override.clusterChecksRunner.annotations
  - workload: {labels: {agent.datadoghq.com/component: cluster-checks-runner}}
    action: stampWorkload
  - workload: {labels: {agent.datadoghq.com/component: otel-agent-gateway}}
    requires: $.spec.override.otelAgentGateway
    path: $.spec.override.otelAgentGateway.annotations
  - workload: {labels: {agent.datadoghq.com/component: otel-agent-gateway}}
    action: stampWorkload
