apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: dragonflydb.io, kind: Dragonfly, plural: dragonflies}
rules:
  - when: {path: $.spec.podMetadata}
    path: $.spec.podMetadata.annotations
  # Deprecated, but the only path before 1.6.0.
  - path: $.spec.annotations
