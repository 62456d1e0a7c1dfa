apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: solr.apache.org, kind: SolrCloud, plural: solrclouds}
rules:
  - path: $.spec.customSolrKubeOptions.podOptions.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: solr.apache.org, kind: SolrPrometheusExporter, plural: solrprometheusexporters}
rules:
  - path: $.spec.customKubeOptions.podOptions.annotations
