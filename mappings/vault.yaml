apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: vault.banzaicloud.com, kind: Vault, plural: vaults}
# The operator rewrites this from spec.fluentdConfig, and rolls nothing.
track:
  - {kind: ConfigMap, name: "${name}-fluentd-config"}
rules:
  - workload: {kind: StatefulSet}
    path: $.spec.vaultAnnotations
  - workload: {kind: Deployment}
    path: $.spec.vaultConfigurerAnnotations
