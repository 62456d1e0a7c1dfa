apiVersion: v2
name: operator-reloader
description: Restarts pods when a ConfigMap or Secret changes, through the custom resource that owns them
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.29.0-0"
keywords: [configmap, secret, reload, operator]
# A release appends the image and the links, so the annotations come last.
annotations:
  artifacthub.io/category: integration-delivery
  artifacthub.io/license: Apache-2.0
  artifacthub.io/crds: |
    - kind: ReloadReport
      version: v1
      name: reloadreports.operator-reloader.io
      displayName: Reload report
      description: The state of a namespace's reloads, which the controller writes
