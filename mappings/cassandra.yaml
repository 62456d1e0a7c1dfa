apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: cassandra.datastax.com, kind: CassandraDatacenter, plural: cassandradatacenters}
rules:
  - path: $.spec.podTemplateSpec.metadata.annotations
