apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: psmdb.percona.com, kind: PerconaServerMongoDB, plural: perconaservermongodbs}
# The operator changes the passwords live, and then rewrites this copy, which has no owner.
ignore:
  - {kind: Secret, name: "internal-${name}-users"}
# Hooks run at the start, and no restart hash covers them.
track:
  - {kind: ConfigMap, name: "${name}-*-hookscript"}
rules:
  # A replica set's own map replaces the common one.
  - workload: {labels: {app.kubernetes.io/component: search}}
    requires: $.spec.replsets[?@.name == '${label:app.kubernetes.io/replset}'].search.annotations
    path: $.spec.replsets[?@.name == '${label:app.kubernetes.io/replset}'].search.annotations
  - workload: {labels: {app.kubernetes.io/component: search}}
    requires: $.spec.search
    path: $.spec.search.annotations
  # From 1.22 the operator copies this annotation to that StatefulSet's pods. Unlike a stamp in replsets, which is an
  # atomic list, it survives the next apply. The later rules are for older releases, and names of over 40 characters,
  # which are too long for a key.
  - workload: {labels: {app.kubernetes.io/component: mongod}}
    when: {path: $.spec.crVersion, atLeast: "1.22"}
    path: $.metadata.annotations
    key: percona.com/preserved-restarted-at.${workload}
  - workload: {labels: {app.kubernetes.io/component: arbiter}}
    when: {path: $.spec.crVersion, atLeast: "1.22"}
    path: $.metadata.annotations
    key: percona.com/preserved-restarted-at.${workload}
  - workload: {labels: {app.kubernetes.io/component: nonVoting}}
    when: {path: $.spec.crVersion, atLeast: "1.22"}
    path: $.metadata.annotations
    key: percona.com/preserved-restarted-at.${workload}
  - workload: {labels: {app.kubernetes.io/component: hidden}}
    when: {path: $.spec.crVersion, atLeast: "1.22"}
    path: $.metadata.annotations
    key: percona.com/preserved-restarted-at.${workload}
  - workload: {labels: {app.kubernetes.io/component: mongod}}
    path: $.spec.replsets[?@.name == '${label:app.kubernetes.io/replset}'].annotations
  - workload: {labels: {app.kubernetes.io/component: mongos}}
    requires: $.spec.sharding.mongos
    path: $.spec.sharding.mongos.annotations
  - workload: {labels: {app.kubernetes.io/component: cfg}}
    requires: $.spec.sharding.configsvrReplSet
    path: $.spec.sharding.configsvrReplSet.annotations
  - workload: {labels: {app.kubernetes.io/component: arbiter, app.kubernetes.io/replset: cfg}}
    requires: $.spec.sharding.configsvrReplSet.arbiter
    path: $.spec.sharding.configsvrReplSet.arbiter.annotations
  - workload: {labels: {app.kubernetes.io/component: nonVoting, app.kubernetes.io/replset: cfg}}
    requires: $.spec.sharding.configsvrReplSet.nonvoting
    path: $.spec.sharding.configsvrReplSet.nonvoting.annotations
  - workload: {labels: {app.kubernetes.io/component: hidden, app.kubernetes.io/replset: cfg}}
    requires: $.spec.sharding.configsvrReplSet.hidden
    path: $.spec.sharding.configsvrReplSet.hidden.annotations
  - workload: {labels: {app.kubernetes.io/component: arbiter}}
    requires: $.spec.replsets[?@.name == '${label:app.kubernetes.io/replset}'].arbiter
    path: $.spec.replsets[?@.name == '${label:app.kubernetes.io/replset}'].arbiter.annotations
  - workload: {labels: {app.kubernetes.io/component: nonVoting}}
    requires: $.spec.replsets[?@.name == '${label:app.kubernetes.io/replset}'].nonvoting
    path: $.spec.replsets[?@.name == '${label:app.kubernetes.io/replset}'].nonvoting.annotations
  - workload: {labels: {app.kubernetes.io/component: hidden}}
    requires: $.spec.replsets[?@.name == '${label:app.kubernetes.io/replset}'].hidden
    path: $.spec.replsets[?@.name == '${label:app.kubernetes.io/replset}'].hidden.annotations
