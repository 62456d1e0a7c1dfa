# During a promotion a stamp can be refused. The target is then Failed, and the write is retried.
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: gateway-operator.konghq.com, kind: DataPlane, plural: dataplanes}
rules:
  - path: $.spec.deployment.podTemplateSpec.metadata.annotations
    seed: {path: $.spec.deployment.podTemplateSpec.spec.containers, value: []}
