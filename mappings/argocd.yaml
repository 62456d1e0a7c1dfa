apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: argoproj.io, kind: ArgoCD, plural: argocds}
track:
  - {readOnce: true}
  # From 0.19 it is mounted, and still read only at the start.
  - {kind: Secret, name: "*-redis-initial-password"}
rules:
  # HAProxy is labelled as redis too, and takes no annotations.
  - workload: {labels: {app.kubernetes.io/name: "*-haproxy"}}
    action: stampWorkload
  - workload: {labels: {app.kubernetes.io/component: server}}
    path: $.spec.server.annotations
  - workload: {labels: {app.kubernetes.io/component: repo-server}}
    path: $.spec.repo.annotations
  - workload: {labels: {app.kubernetes.io/component: application-controller}}
    path: $.spec.controller.annotations
  # Operators up to 0.19 lack the next two maps, and keep a stamp on the workload.
  - workload: {labels: {app.kubernetes.io/component: dex-server}}
    requires: $.spec.sso.dex.annotations
    path: $.spec.sso.dex.annotations
  - workload: {labels: {app.kubernetes.io/component: redis}}
    requires: $.spec.redis.annotations
    path: $.spec.redis.annotations
  - workload: {labels: {app.kubernetes.io/name: "*-applicationset-controller"}}
    requires: $.spec.applicationSet
    path: $.spec.applicationSet.annotations
  # Any other workload, such as that of notifications, is stamped directly.
  - action: stampWorkload
