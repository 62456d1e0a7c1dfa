# The operator changes a generated root password live, so that is not tracked.
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: k8s.mariadb.com, kind: MariaDB, plural: mariadbs}
paused:
  - {path: $.spec.suspend, equals: true}
rules:
  - workload: {kind: StatefulSet}
    path: $.spec.podMetadata.annotations
  - workload: {kind: Deployment}
    requires: $.spec.metrics
    path: $.spec.metrics.exporter.podMetadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: k8s.mariadb.com, kind: MaxScale, plural: maxscales}
# A MariaDB with spec.maxScale owns one, passes it no podMetadata, and only fills in the fields that it lacks.
keepsStamp: true
paused:
  - {path: $.spec.suspend, equals: true}
rules:
  - workload: {kind: StatefulSet}
    path: $.spec.podMetadata.annotations
  - workload: {kind: Deployment}
    requires: $.spec.metrics
    path: $.spec.metrics.exporter.podMetadata.annotations
