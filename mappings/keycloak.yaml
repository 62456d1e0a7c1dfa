apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: k8s.keycloak.org, kind: Keycloak, plural: keycloaks}
paused:
  - path: $.metadata.annotations['operator.keycloak.org/pause']
    equals: "true"
rules:
  # Under this strategy, from 26.2, any edit runs a compatibility Job, and every pod is stopped if that fails.
  - when: {path: $.spec.update.strategy, equals: Auto}
    action: evict
  - path: $.spec.unsupported.podTemplate.metadata.annotations
