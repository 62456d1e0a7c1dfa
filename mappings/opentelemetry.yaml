# The operator's webhook can refuse a stamp. The target is then Failed, and the write is retried.
# A collector in sidecar mode has no workload to restart.
# A TargetAllocator that the collector owns inherits these annotations.
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: opentelemetry.io, kind: OpenTelemetryCollector, plural: opentelemetrycollectors}
leavesCopies: true
paused:
  - {path: $.spec.managementState, equals: unmanaged}
rules:
  - path: $.spec.podAnnotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: opentelemetry.io, kind: TargetAllocator, plural: targetallocators}
leavesCopies: true
paused:
  - {path: $.spec.managementState, equals: unmanaged}
rules:
  - path: $.spec.podAnnotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: opentelemetry.io, kind: OpAMPBridge, plural: opampbridges}
leavesCopies: true
rules:
  - path: $.spec.podAnnotations
