apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: postgresql.cnpg.io, kind: Cluster, plural: clusters}
workload:
  podLabels: {cnpg.io/cluster: "${name}", cnpg.io/podRole: instance}
  replicas: $.spec.instances
  # Hibernation removes the pods and leaves spec.instances as it is.
  stopped:
    - path: $.metadata.annotations['cnpg.io/hibernation']
      equals: "on"
paused:
  - path: $.metadata.annotations['cnpg.io/reconciliationLoop']
    equals: disabled
ignore:
  - {kind: Secret, name: "${name}-*", labels: {cnpg.io/cluster: "${name}"}}
loses:
  - what: the primary until it is back, since there is no switchover to a replica; set spec.primaryUpdateMethod to switchover
    unlessAny:
      - {path: $.spec.primaryUpdateMethod, equals: switchover}
      - {path: $.spec.instances, equals: 1}
rules:
  # This is what `kubectl cnpg restart` writes. spec.inheritedMetadata is copied to running pods and restarts nothing.
  - path: $.metadata.annotations
    key: kubectl.kubernetes.io/restartedAt
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: postgresql.cnpg.io, kind: Pooler, plural: poolers}
rules:
  - path: $.spec.template.metadata.annotations
    seed: {path: $.spec.template.spec.containers, value: []}
