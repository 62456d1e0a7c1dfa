apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: logging.banzaicloud.io, kind: Logging, plural: loggings, scope: Cluster}
namespace: $.spec.controlNamespace
# With a compressed configuration, the sidecar no longer watches the base settings.
track:
  - {kind: Secret, name: "${name}-fluentd", when: {path: $.spec.fluentd.compressConfigFile, equals: true}}
rules:
  - workload: {labels: {app.kubernetes.io/name: fluentd}}
    requires: $.spec.fluentd
    path: $.spec.fluentd.annotations
  - workload: {labels: {app.kubernetes.io/name: fluentbit}}
    requires: $.spec.fluentbit
    path: $.spec.fluentbit.annotations
  - workload: {labels: {app.kubernetes.io/name: syslog-ng}}
    requires: $.spec.syslogNG
    path: $.spec.syslogNG.statefulSet.spec.template.metadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: logging.banzaicloud.io, kind: FluentbitAgent, plural: fluentbitagents, scope: Cluster}
# Its spec names no namespace, so whoever may edit it says which one its DaemonSet is in.
namespace: $.metadata.annotations['operator-reloader.io/namespace']
rules:
  - path: $.spec.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: logging.banzaicloud.io, kind: FluentdConfig, plural: fluentdconfigs}
track:
  - {kind: Secret, name: "*-fluentd", when: {path: $.spec.compressConfigFile, equals: true}}
rules:
  - path: $.spec.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: logging.banzaicloud.io, kind: SyslogNGConfig, plural: syslogngconfigs}
rules:
  - path: $.spec.statefulSet.spec.template.metadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: logging-extensions.banzaicloud.io, kind: HostTailer, plural: hosttailers}
rules:
  - path: $.spec.workloadMetaOverrides.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: logging-extensions.banzaicloud.io, kind: EventTailer, plural: eventtailers, scope: Cluster}
namespace: $.spec.controlNamespace
rules:
  - path: $.spec.workloadMetaOverrides.annotations
