apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: milvus.io, kind: Milvus, plural: milvuses}
paused:
  - path: $.metadata.annotations['milvus.io/pause-reconcile']
    equals: "true"
rules:
  - workload: {labels: {app.kubernetes.io/component: standalone}}
    requires: $.spec.components.standalone
    path: $.spec.components.standalone.podAnnotations
  - workload: {labels: {app.kubernetes.io/component: proxy}}
    requires: $.spec.components.proxy
    path: $.spec.components.proxy.podAnnotations
  - workload: {labels: {app.kubernetes.io/component: mixcoord}}
    requires: $.spec.components.mixCoord
    path: $.spec.components.mixCoord.podAnnotations
  - workload: {labels: {app.kubernetes.io/component: rootcoord}}
    requires: $.spec.components.rootCoord
    path: $.spec.components.rootCoord.podAnnotations
  - workload: {labels: {app.kubernetes.io/component: datacoord}}
    requires: $.spec.components.dataCoord
    path: $.spec.components.dataCoord.podAnnotations
  - workload: {labels: {app.kubernetes.io/component: querycoord}}
    requires: $.spec.components.queryCoord
    path: $.spec.components.queryCoord.podAnnotations
  - workload: {labels: {app.kubernetes.io/component: indexcoord}}
    requires: $.spec.components.indexCoord
    path: $.spec.components.indexCoord.podAnnotations
  - workload: {labels: {app.kubernetes.io/component: datanode}}
    requires: $.spec.components.dataNode
    path: $.spec.components.dataNode.podAnnotations
  - workload: {labels: {app.kubernetes.io/component: querynode}}
    requires: $.spec.components.queryNode
    path: $.spec.components.queryNode.podAnnotations
  - workload: {labels: {app.kubernetes.io/component: indexnode}}
    requires: $.spec.components.indexNode
    path: $.spec.components.indexNode.podAnnotations
  - workload: {labels: {app.kubernetes.io/component: streamingnode}}
    requires: $.spec.components.streamingNode
    path: $.spec.components.streamingNode.podAnnotations
  - workload: {labels: {app.kubernetes.io/component: cdc}}
    requires: $.spec.components.cdc
    path: $.spec.components.cdc.podAnnotations
  # Creating a component's entry could switch it on. This path rolls every component that has no stamp of its own.
  - requires: $.spec.components
    path: $.spec.components.podAnnotations
