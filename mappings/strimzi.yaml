# The operator rolls pods itself for the certificates and configuration that it makes for a Kafka.
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: kafka.strimzi.io, kind: Kafka, plural: kafkas}
paused:
  - path: $.metadata.annotations['strimzi.io/pause-reconciliation']
    equals: "true"
ignore:
  - labels: {strimzi.io/kind: Kafka}
rules:
  - workload: {labels: {strimzi.io/component-type: entity-operator}}
    requires: $.spec.entityOperator
    path: $.spec.entityOperator.template.pod.metadata.annotations
  - workload: {labels: {strimzi.io/component-type: cruise-control}}
    requires: $.spec.cruiseControl
    path: $.spec.cruiseControl.template.pod.metadata.annotations
  - workload: {labels: {strimzi.io/component-type: kafka-exporter}}
    requires: $.spec.kafkaExporter
    path: $.spec.kafkaExporter.template.pod.metadata.annotations
  # Brokers without node pools, in older releases.
  - workload: {labels: {strimzi.io/component-type: kafka}}
    path: $.spec.kafka.template.pod.metadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: kafka.strimzi.io, kind: KafkaNodePool, plural: kafkanodepools}
# A paused Kafka holds its pools.
pausedWith: {group: kafka.strimzi.io, kind: Kafka, namedAt: "$.metadata.labels['strimzi.io/cluster']"}
ignore:
  - labels: {strimzi.io/kind: Kafka}
rules:
  # A pool's pod template replaces the Kafka's whole: creating one would discard inherited affinity and volumes.
  - requires: $.spec.template.pod
    path: $.spec.template.pod.metadata.annotations
  - action: stampWorkload
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: kafka.strimzi.io, kind: KafkaConnect, plural: kafkaconnects}
paused:
  - path: $.metadata.annotations['strimzi.io/pause-reconciliation']
    equals: "true"
ignore:
  - labels: {strimzi.io/kind: Kafka}
rules:
  - path: $.spec.template.pod.metadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: kafka.strimzi.io, kind: KafkaMirrorMaker2, plural: kafkamirrormaker2s}
paused:
  - path: $.metadata.annotations['strimzi.io/pause-reconciliation']
    equals: "true"
ignore:
  - labels: {strimzi.io/kind: Kafka}
rules:
  - path: $.spec.template.pod.metadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: kafka.strimzi.io, kind: KafkaBridge, plural: kafkabridges}
paused:
  - path: $.metadata.annotations['strimzi.io/pause-reconciliation']
    equals: "true"
ignore:
  - labels: {strimzi.io/kind: Kafka}
rules:
  - path: $.spec.template.pod.metadata.annotations
---
# It is the target only under a KafkaNodePool that has no pod template.
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: core.strimzi.io, kind: StrimziPodSet, plural: strimzipodsets}
workload:
  # With templatedVolumes each pod has sources of its own.
  template: $.spec.pods
  selector: [$.spec.selector]
  replicas: $.spec.pods
rules:
  - path: $.metadata.annotations
    key: strimzi.io/manual-rolling-update
    value: flag
