apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: argoproj.io, kind: ArgoCD, plural: argocds}
track:
  - {readOnce: true}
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
  - workload: {labels: {app.kubernetes.io/component: dex-server}}
    requires: $.spec.sso.dex
    path: $.spec.sso.dex.annotations
  - workload: {labels: {app.kubernetes.io/component: redis}}
    path: $.spec.redis.annotations
  - workload: {labels: {app.kubernetes.io/name: "*-applicationset-controller"}}
    requires: $.spec.applicationSet
    path: $.spec.applicationSet.annotations
  # Any other workload, such as that of notifications, is stamped directly.
  - action: stampWorkload
