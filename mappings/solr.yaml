apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: solr.apache.org, kind: SolrCloud, plural: solrclouds}
rules:
  - workload: {labels: {technology: zookeeper}}
    requires: $.spec.zookeeperRef.provided
    path: $.spec.zookeeperRef.provided.zookeeperPodPolicy.annotations
  - path: $.spec.customSolrKubeOptions.podOptions.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: solr.apache.org, kind: SolrPrometheusExporter, plural: solrprometheusexporters}
rules:
  - path: $.spec.customKubeOptions.podOptions.annotations
