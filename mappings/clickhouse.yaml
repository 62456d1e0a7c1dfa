apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: clickhouse.altinity.com, kind: ClickHouseInstallation, plural: clickhouseinstallations}
# Removing an opt-in does not change the spec, so the operator leaves its copies until something else does.
leavesCopies: true
paused:
  - {path: $.spec.suspend, equals: true}
  - {path: $.spec.suspend, equals: "True"}
  - {path: $.spec.suspend, equals: "yes"}
  - {path: $.spec.suspend, equals: "Yes"}
rules:
  # The operator copies the resource's annotations to its pods, but acts only when the spec changes. A new taskID alone
  # replaces no pod: with `restart: RollingUpdate` it restarts the server inside the old one.
  - path: $.metadata.annotations
    also: $.spec.taskID
