apiVersion: v2
name: operator-reloader
description: Restarts pods when a ConfigMap or Secret changes, through the custom resource that owns them
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
keywords: [configmap, secret, reload, operator]
annotations:
  artifacthub.io/license: Apache-2.0
