apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: opensearch.org, kind: OpenSearchCluster, plural: opensearchclusters}
rules:
  - workload: {labels: {opensearch.cluster.dashboards: "*"}}
    requires: $.spec.dashboards
    path: $.spec.dashboards.annotations
  - path: $.spec.nodePools[?@.component == '${label:opensearch.org/opensearch-nodepool}'].annotations
---
# The group and the label of operator 2.x.
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: opensearch.opster.io, kind: OpenSearchCluster, plural: opensearchclusters}
rules:
  - workload: {labels: {opensearch.cluster.dashboards: "*"}}
    requires: $.spec.dashboards
    path: $.spec.dashboards.annotations
  - path: $.spec.nodePools[?@.component == '${label:opster.io/opensearch-nodepool}'].annotations
