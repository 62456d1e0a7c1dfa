apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: serving.kserve.io, kind: InferenceService, plural: inferenceservices}
paused:
  - path: $.metadata.annotations['serving.kserve.io/stop']
    equals: "true"
  - path: $.metadata.annotations['serving.kserve.io/disable-auto-update']
    equals: "true"
rules:
  - workload: {labels: {component: predictor}}
    requires: $.spec.predictor
    path: $.spec.predictor.annotations
  - workload: {labels: {component: transformer}}
    requires: $.spec.transformer
    path: $.spec.transformer.annotations
  - workload: {labels: {component: explainer}}
    requires: $.spec.explainer
    path: $.spec.explainer.annotations
  - action: stampWorkload
