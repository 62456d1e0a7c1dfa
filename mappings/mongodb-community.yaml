apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: mongodbcommunity.mongodb.com, kind: MongoDBCommunity, plural: mongodbcommunity}
rules:
  - path: $.spec.statefulSet.spec.template.metadata.annotations
