apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: gateway.networking.k8s.io, kind: Gateway, plural: gateways}
rules:
  - workload: {labels: {gateway-operator.konghq.com/managed-by: controlplane}}
    action: stampWorkload
  - requires: $.spec.infrastructure.annotations
    path: $.spec.infrastructure.annotations
  # Without that map Istio copies the Gateway's own annotations to the Service. Creating it would drop them.
  # So the stamp joins those, and Istio must be left to copy them to the pods.
  - workload: {labels: {gateway.istio.io/managed: "*"}}
    path: $.metadata.annotations
  - path: $.spec.infrastructure.annotations
