# Some generated Secrets name their owner in labels and have no ownerReference.
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: elasticsearch.k8s.elastic.co, kind: Elasticsearch, plural: elasticsearches}
paused:
  - path: $.metadata.annotations['eck.k8s.elastic.co/managed']
    equals: "false"
  - path: $.metadata.annotations['eck.k8s.elastic.co/pause-orchestration']
    equals: "true"
ignore:
  - labels: {eck.k8s.elastic.co/owner-kind: Elasticsearch, eck.k8s.elastic.co/owner-name: "${name}"}
rules:
  # Needs ECK 3.4. A stamp in nodeSets, an atomic list, would be stripped by the next apply.
  - path: $.metadata.annotations
    key: eck.k8s.elastic.co/restart-trigger
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: kibana.k8s.elastic.co, kind: Kibana, plural: kibanas}
paused:
  - path: $.metadata.annotations['eck.k8s.elastic.co/managed']
    equals: "false"
  - path: $.metadata.annotations['eck.k8s.elastic.co/pause-orchestration']
    equals: "true"
ignore:
  - labels: {eck.k8s.elastic.co/owner-kind: Kibana, eck.k8s.elastic.co/owner-name: "${name}"}
rules:
  - path: $.spec.podTemplate.metadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: apm.k8s.elastic.co, kind: ApmServer, plural: apmservers}
paused:
  - path: $.metadata.annotations['eck.k8s.elastic.co/managed']
    equals: "false"
  - path: $.metadata.annotations['eck.k8s.elastic.co/pause-orchestration']
    equals: "true"
# NAME-apm-token has these labels too, and must count: the operator keeps an edited token and rolls nothing for it.
ignore:
  - name: "*-http-certs-public"
    labels: {eck.k8s.elastic.co/owner-kind: ApmServer, eck.k8s.elastic.co/owner-name: "${name}"}
rules:
  - path: $.spec.podTemplate.metadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: enterprisesearch.k8s.elastic.co, kind: EnterpriseSearch, plural: enterprisesearches}
paused:
  - path: $.metadata.annotations['eck.k8s.elastic.co/managed']
    equals: "false"
  - path: $.metadata.annotations['eck.k8s.elastic.co/pause-orchestration']
    equals: "true"
ignore:
  - labels: {eck.k8s.elastic.co/owner-kind: EnterpriseSearch, eck.k8s.elastic.co/owner-name: "${name}"}
rules:
  - path: $.spec.podTemplate.metadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: maps.k8s.elastic.co, kind: ElasticMapsServer, plural: elasticmapsservers}
paused:
  - path: $.metadata.annotations['eck.k8s.elastic.co/managed']
    equals: "false"
  - path: $.metadata.annotations['eck.k8s.elastic.co/pause-orchestration']
    equals: "true"
ignore:
  - labels: {eck.k8s.elastic.co/owner-kind: ElasticMapsServer, eck.k8s.elastic.co/owner-name: "${name}"}
rules:
  - path: $.spec.podTemplate.metadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: logstash.k8s.elastic.co, kind: Logstash, plural: logstashes}
paused:
  - path: $.metadata.annotations['eck.k8s.elastic.co/managed']
    equals: "false"
  - path: $.metadata.annotations['eck.k8s.elastic.co/pause-orchestration']
    equals: "true"
ignore:
  - labels: {eck.k8s.elastic.co/owner-kind: Logstash, eck.k8s.elastic.co/owner-name: "${name}"}
rules:
  - path: $.spec.podTemplate.metadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: beat.k8s.elastic.co, kind: Beat, plural: beats}
paused:
  - path: $.metadata.annotations['eck.k8s.elastic.co/managed']
    equals: "false"
  - path: $.metadata.annotations['eck.k8s.elastic.co/pause-orchestration']
    equals: "true"
ignore:
  - labels: {eck.k8s.elastic.co/owner-kind: Beat, eck.k8s.elastic.co/owner-name: "${name}"}
rules:
  - workload: {kind: DaemonSet}
    requires: $.spec.daemonSet
    path: $.spec.daemonSet.podTemplate.metadata.annotations
  - workload: {kind: Deployment}
    requires: $.spec.deployment
    path: $.spec.deployment.podTemplate.metadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: agent.k8s.elastic.co, kind: Agent, plural: agents}
paused:
  - path: $.metadata.annotations['eck.k8s.elastic.co/managed']
    equals: "false"
  - path: $.metadata.annotations['eck.k8s.elastic.co/pause-orchestration']
    equals: "true"
ignore:
  - labels: {eck.k8s.elastic.co/owner-kind: Agent, eck.k8s.elastic.co/owner-name: "${name}"}
rules:
  - workload: {kind: DaemonSet}
    requires: $.spec.daemonSet
    path: $.spec.daemonSet.podTemplate.metadata.annotations
  - workload: {kind: Deployment}
    requires: $.spec.deployment
    path: $.spec.deployment.podTemplate.metadata.annotations
  - workload: {kind: StatefulSet}
    requires: $.spec.statefulSet
    path: $.spec.statefulSet.podTemplate.metadata.annotations
