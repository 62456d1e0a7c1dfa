apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: k8s.keycloak.org, kind: Keycloak, plural: keycloaks}
paused:
  - path: $.metadata.annotations['operator.keycloak.org/pause']
    equals: "true"
rules:
  # Under every update strategy this is a rolling update, since the image, arguments and environment stay equal.
  - path: $.spec.unsupported.podTemplate.metadata.annotations
