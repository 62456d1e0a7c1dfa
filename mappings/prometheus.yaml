# The operator copies a resource's annotations to its workloads and never removes the copies, so those do not count.
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: monitoring.coreos.com, kind: Prometheus, plural: prometheuses}
workloadAnnotations: false
paused:
  - {path: $.spec.paused, equals: true}
rules:
  - path: $.spec.podMetadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: monitoring.coreos.com, kind: PrometheusAgent, plural: prometheusagents}
workloadAnnotations: false
paused:
  - {path: $.spec.paused, equals: true}
rules:
  - path: $.spec.podMetadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: monitoring.coreos.com, kind: Alertmanager, plural: alertmanagers}
workloadAnnotations: false
paused:
  - {path: $.spec.paused, equals: true}
rules:
  - path: $.spec.podMetadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: monitoring.coreos.com, kind: ThanosRuler, plural: thanosrulers}
workloadAnnotations: false
paused:
  - {path: $.spec.paused, equals: true}
rules:
  - path: $.spec.podMetadata.annotations
