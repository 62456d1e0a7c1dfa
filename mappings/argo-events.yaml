apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: argoproj.io, kind: EventSource, plural: eventsources}
rules:
  - path: $.spec.template.metadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: argoproj.io, kind: Sensor, plural: sensors}
rules:
  - path: $.spec.template.metadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: argoproj.io, kind: EventBus, plural: eventbus}
# Unlike JetStream, NATS Streaming has no sidecar that rereads its settings.
track:
  - {kind: ConfigMap, name: "eventbus-${name}-stan-configmap"}
rules:
  - requires: $.spec.jetstream
    path: $.spec.jetstream.metadata.annotations
  - requires: $.spec.nats.native
    path: $.spec.nats.native.metadata.annotations
