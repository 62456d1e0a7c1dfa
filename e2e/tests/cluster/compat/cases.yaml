# Each case is one workload and one source, which is then changed. Cases that share flags share a controller.
#
# In annotations, `R` stands for reloader.stakater.com and `@` for the case's prefix: its source is `@-conf`.
# `reloads` is what we do. Reloader does the same, unless `differs` names a row of docs/migrating.md.
# Defaults: kind Deployment, source ConfigMap, reference envFrom, change usedKey.

defaults:
  flags: []
  cases:
    no annotation: {reloads: false}

    # Values of auto
    auto true: {on: {R/auto: "true"}, reloads: true}
    auto True: {on: {R/auto: "True"}, reloads: true}
    auto TRUE: {on: {R/auto: "TRUE"}, reloads: true}
    auto 1: {on: {R/auto: "1"}, reloads: true}
    auto t: {on: {R/auto: "t"}, reloads: true}
    auto false: {on: {R/auto: "false"}, reloads: false}
    auto yes: {on: {R/auto: "yes"}, reloads: false}
    auto with a space: {on: {R/auto: "true "}, reloads: false}
    auto empty: {on: {R/auto: ""}, reloads: false}

    # Typed auto
    configmap auto: {on: {configmap.R/auto: "true"}, reloads: true}
    configmap auto and a Secret: {on: {configmap.R/auto: "true"}, source: Secret, reloads: false}
    secret auto: {on: {secret.R/auto: "true"}, source: Secret, reloads: true}
    secret auto and a ConfigMap: {on: {secret.R/auto: "true"}, reloads: false}
    typed false does not cancel auto: {on: {R/auto: "true", configmap.R/auto: "false"}, reloads: true}
    auto false does not cancel typed: {on: {R/auto: "false", configmap.R/auto: "true"}, reloads: true}

    # References
    ConfigMap key: {on: {R/auto: "true"}, reference: key, reloads: true}
    ConfigMap volume: {on: {R/auto: "true"}, reference: volume, reloads: true}
    ConfigMap projected: {on: {R/auto: "true"}, reference: projected, reloads: true}
    ConfigMap items: {on: {R/auto: "true"}, reference: items, reloads: true}
    ConfigMap subPath: {on: {R/auto: "true"}, reference: subPath, reloads: true}
    ConfigMap optional: {on: {R/auto: "true"}, reference: optional, reloads: true}
    ConfigMap in an init container's env: {on: {R/auto: "true"}, reference: initEnv, reloads: true}
    ConfigMap unmounted: {on: {R/auto: "true"}, reference: unmounted, reloads: false}
    ConfigMap unreferenced: {on: {R/auto: "true"}, reference: none, reloads: false}
    Secret envFrom: {on: {R/auto: "true"}, source: Secret, reloads: true}
    Secret key: {on: {R/auto: "true"}, source: Secret, reference: key, reloads: true}
    Secret volume: {on: {R/auto: "true"}, source: Secret, reference: volume, reloads: true}
    Secret projected: {on: {R/auto: "true"}, source: Secret, reference: projected, reloads: true}
    Secret in an init container's volume: {on: {R/auto: "true"}, source: Secret, reference: initVolume, reloads: true}
    Secret unmounted: {on: {R/auto: "true"}, source: Secret, reference: unmounted, reloads: false}
    Secret for pulling images: {on: {R/auto: "true"}, source: Secret, reference: imagePull, reloads: false}
    mounted through its second volume: {on: {R/auto: "true"}, reference: secondVolume, reloads: true, differs: Second volume}

    # Changes
    metadata only: {on: {R/auto: "true"}, change: metadata, reloads: false}
    a key added: {on: {R/auto: "true"}, change: addKey, reloads: true}
    a key removed: {on: {R/auto: "true"}, source: Secret, change: removeKey, reloads: true}
    binaryData: {on: {R/auto: "true"}, reference: volume, change: binary, reloads: true}
    a key beside the one in env: {on: {R/auto: "true"}, reference: key, change: otherKey, reloads: false, differs: Unused keys}
    a key beside the items: {on: {R/auto: "true"}, reference: items, change: otherKey, reloads: false, differs: Unused keys}
    deleted: {on: {R/auto: "true"}, reference: optional, change: delete, reloads: false}
    created: {on: {R/auto: "true"}, reference: optional, change: create, reloads: true, differs: New sources}

    # Names
    named: {on: {configmap.R/reload: "@-conf"}, reloads: true}
    named Secret: {on: {secret.R/reload: "@-conf"}, source: Secret, reloads: true}
    named under the other type: {on: {secret.R/reload: "@-conf"}, reloads: false}
    named and unreferenced: {on: {configmap.R/reload: "@-conf"}, reference: none, reloads: true}
    named so every key counts: {on: {configmap.R/reload: "@-conf"}, reference: key, change: otherKey, reloads: true}
    named in a list with spaces: {on: {configmap.R/reload: "@-a, @-conf ,@-b"}, reloads: true}
    another name: {on: {configmap.R/reload: "@-other"}, reloads: false}
    a prefix of the name: {on: {configmap.R/reload: "@-con"}, reloads: false}
    a pattern: {on: {configmap.R/reload: "@-.*"}, reference: none, reloads: true}
    a star before a suffix: {on: {configmap.R/reload: "*@-conf"}, reference: none, reloads: true}
    a star before another suffix: {on: {configmap.R/reload: "*-tls"}, reloads: false}
    a dot is a wildcard: {on: {configmap.R/reload: "@.conf"}, reloads: true}
    an invalid pattern is skipped: {on: {configmap.R/reload: "(,@-conf"}, reloads: true}
    a repetition is split at its comma: {on: {configmap.R/reload: "@-conf{1,3}"}, reloads: false}
    an alternation: {on: {configmap.R/reload: "@-a|@-conf"}, reloads: true}
    an alternation with a prefix: {on: {configmap.R/reload: "@-con|@-a"}, reloads: false, differs: Alternation}
    auto false does not cancel a name: {on: {R/auto: "false", configmap.R/reload: "@-conf"}, reloads: true}
    another name does not cancel auto: {on: {R/auto: "true", configmap.R/reload: "@-other"}, reloads: true}

    # Search, ignore and exclude
    search and match: {on: {R/search: "true"}, onSource: {R/match: "true"}, reloads: true}
    search and match a Secret: {on: {R/search: "true"}, onSource: {R/match: "true"}, source: Secret, reloads: true}
    search without match: {on: {R/search: "true"}, reloads: false}
    match without search: {onSource: {R/match: "true"}, reloads: false}
    search True: {on: {R/search: "True"}, onSource: {R/match: "true"}, reloads: false}
    match True: {on: {R/search: "true"}, onSource: {R/match: "True"}, reloads: false}
    search unreferenced: {on: {R/search: "true"}, onSource: {R/match: "true"}, reference: none, reloads: false}
    auto false does not cancel search: {on: {R/search: "true", R/auto: "false"}, onSource: {R/match: "true"}, reloads: true}
    ignore beats auto: {on: {R/auto: "true"}, onSource: {R/ignore: "true"}, reloads: false}
    ignore beats a name: {on: {configmap.R/reload: "@-conf"}, onSource: {R/ignore: "true"}, reloads: false}
    ignore True: {on: {R/auto: "true"}, onSource: {R/ignore: "True"}, reloads: true}
    excluded: {on: {R/auto: "true", configmaps.exclude.R/reload: "@-a, @-conf"}, reloads: false}
    excluded Secret: {on: {R/auto: "true", secrets.exclude.R/reload: "@-conf"}, source: Secret, reloads: false}
    excluded under the other type: {on: {R/auto: "true", secrets.exclude.R/reload: "@-conf"}, reloads: true}
    exclude beats a name: {on: {configmap.R/reload: "@-conf", configmaps.exclude.R/reload: "@-conf"}, reloads: false}
    exclude takes no pattern: {on: {R/auto: "true", configmaps.exclude.R/reload: "@-.*"}, reloads: true}

    # The pod template
    auto on the template: {onTemplate: {R/auto: "true"}, reloads: true}
    a name on the template: {onTemplate: {secret.R/reload: "@-conf"}, source: Secret, reloads: true}
    search on the template: {onTemplate: {R/search: "true"}, onSource: {R/match: "true"}, reloads: true}
    auto false hides the template: {on: {R/auto: "false"}, onTemplate: {R/auto: "true"}, reloads: false}
    a name hides the template: {on: {configmap.R/reload: "@-other"}, onTemplate: {R/auto: "true"}, reloads: false}
    the other type does not hide the template: {on: {secret.R/reload: "@-other"}, onTemplate: {R/auto: "true"}, reloads: true}
    the workload excludes for the template: {on: {configmaps.exclude.R/reload: "@-conf"}, onTemplate: {R/auto: "true"}, reloads: false}
    excluded on the template:
      {onTemplate: {R/auto: "true", configmaps.exclude.R/reload: "@-conf"}, reloads: false, differs: Template excludes}

    # Kinds
    StatefulSet auto: {kind: StatefulSet, on: {R/auto: "true"}, reloads: true}
    StatefulSet named: {kind: StatefulSet, on: {secret.R/reload: "@-conf"}, source: Secret, reference: volume, reloads: true}
    StatefulSet without annotation: {kind: StatefulSet, reloads: false}
    DaemonSet auto: {kind: DaemonSet, on: {R/auto: "true"}, source: Secret, reference: projected, reloads: true}
    DaemonSet template: {kind: DaemonSet, onTemplate: {R/auto: "true"}, reloads: true}
    DaemonSet without annotation: {kind: DaemonSet, reloads: false}
    Job auto: {kind: Job, on: {R/auto: "true"}, reloads: true}
    Job named: {kind: Job, on: {secret.R/reload: "@-conf"}, source: Secret, reloads: true}
    Job without annotation: {kind: Job, reloads: false}
    Job finished: {kind: FinishedJob, on: {R/auto: "true"}, reloads: false, differs: Finished Jobs}
    CronJob auto: {kind: CronJob, on: {R/auto: "true"}, reloads: true}
    CronJob template: {kind: CronJob, onTemplate: {secret.R/auto: "true"}, source: Secret, reloads: true}
    CronJob without annotation: {kind: CronJob, reloads: false}
    CronJob suspended: {kind: SuspendedCronJob, on: {R/auto: "true"}, reloads: false, differs: Suspended CronJobs}
    Rollout without its flag: {kind: Rollout, on: {R/auto: "true"}, reloads: true, differs: Argo Rollouts}
    DeploymentConfig auto: {kind: DeploymentConfig, on: {R/auto: "true"}, reloads: true, differs: DeploymentConfigs}

no Rollouts:
  flags: [--is-Argo-Rollouts=false]
  cases:
    Rollout: {kind: Rollout, on: {R/auto: "true"}, reloads: false}

auto reload all:
  flags: [--auto-reload-all]
  cases:
    no annotation: {reloads: true}
    a Secret in a StatefulSet: {kind: StatefulSet, source: Secret, reference: volume, reloads: true}
    unreferenced: {reference: none, reloads: false}
    auto false: {on: {R/auto: "false"}, reloads: false}
    auto false on the template: {onTemplate: {R/auto: "false"}, reloads: false}
    a typo opts out: {on: {R/auto: "ture"}, reloads: false}
    auto empty: {on: {R/auto: ""}, reloads: true}
    typed false: {on: {configmap.R/auto: "false"}, reloads: false}
    typed false for the other type: {on: {secret.R/auto: "false"}, reloads: true}
    ignored source: {onSource: {R/ignore: "true"}, reloads: false}
    excluded: {on: {configmaps.exclude.R/reload: "@-conf"}, reloads: false}
    Job: {kind: Job, reloads: false, differs: Jobs under auto-reload-all}
    CronJob: {kind: CronJob, reloads: false, differs: Jobs under auto-reload-all}

flags as people write them:
  flags: [--auto-reload-all, "true", --log-format=JSON, --log-level=fatal, --sync-after-restart, "false"]
  cases:
    no annotation: {reloads: true}

# A star matches every source of its kind, so this case has a namespace to itself.
stars:
  flags: []
  sentinels: [ConfigMap]
  cases:
    a star: {on: {secret.R/reload: "*"}, source: Secret, reference: none, reloads: true}

the level panic:
  flags: [--log-level, panic, --log-format=]
  cases:
    auto: {on: {R/auto: "true"}, reloads: true}
    no annotation: {reloads: false}

a switch followed by false:
  flags: [--auto-reload-all, "false"]
  cases:
    no annotation: {reloads: false, differs: A switch followed by `false`}

ignoring:
  flags: [--resources-to-ignore, Secrets, "--ignored-workload-types=jobs,cronjobs", --reload-strategy=annotations]
  sentinels: [ConfigMap]
  cases:
    a ConfigMap: {on: {R/auto: "true"}, reloads: true}
    a Secret: {on: {R/auto: "true"}, source: Secret, reloads: false}
    a named Secret: {on: {secret.R/reload: "@-conf"}, source: Secret, reloads: false}
    a Job: {kind: Job, on: {R/auto: "true"}, reloads: false}
    a CronJob: {kind: CronJob, on: {R/auto: "true"}, reloads: false}

other keys:
  flags:
    - --auto-annotation=example.com/auto
    - --configmap-auto-annotation=example.com/configmap-auto
    - --secret-auto-annotation=example.com/secret-auto
    - --configmap-annotation=example.com/configmaps
    - --secret-annotation=example.com/secrets
    - --auto-search-annotation=example.com/search
    - --search-match-annotation=example.com/match
    - --ignore-annotation=example.com/ignore
  sentinel: {on: {example.com/auto: "true"}, reloads: true}
  cases:
    auto: {on: {example.com/auto: "true"}, reloads: true}
    the default auto: {on: {R/auto: "true"}, reloads: false}
    configmap auto: {on: {example.com/configmap-auto: "true"}, reloads: true}
    secret auto: {on: {example.com/secret-auto: "true"}, source: Secret, reloads: true}
    a named ConfigMap: {on: {example.com/configmaps: "@-conf"}, reloads: true}
    a named Secret: {on: {example.com/secrets: "@-conf"}, source: Secret, reloads: true}
    search: {on: {example.com/search: "true"}, onSource: {example.com/match: "true"}, reloads: true}
    the default match: {on: {example.com/search: "true"}, onSource: {R/match: "true"}, reloads: false}
    ignore: {on: {example.com/auto: "true"}, onSource: {example.com/ignore: "true"}, reloads: false}

selected sources:
  flags: ["--resource-label-selector=reload:yes,team:*"]
  sentinel: {on: {R/auto: "true"}, labels: {reload: "yes", team: a}, reloads: true}
  cases:
    both labels: {on: {R/auto: "true"}, labels: {reload: "yes", team: b}, reloads: true}
    one label: {on: {R/auto: "true"}, labels: {reload: "yes"}, reloads: false}
    another value: {on: {R/auto: "true"}, source: Secret, labels: {reload: "no", team: b}, reloads: false}
    named but not selected: {on: {configmap.R/reload: "@-conf"}, reloads: false}

create, delete and Rollouts:
  flags: [--reload-on-create, "true", --reload-on-delete=true, --is-Argo-Rollouts=true, --reload-strategy=annotations]
  cases:
    created: {on: {R/auto: "true"}, reference: optional, change: create, reloads: true}
    created and named: {on: {secret.R/reload: "@-conf"}, source: Secret, reference: none, change: create, reloads: true}
    deleted: {on: {R/auto: "true"}, reference: optional, change: delete, reloads: true}
    deleted and named: {on: {secret.R/reload: "@-conf"}, source: Secret, reference: none, change: delete, reloads: true}
    deleted without annotation: {reference: optional, change: delete, reloads: false}
    deleted though required: {on: {R/auto: "true"}, change: delete, reloads: false, differs: Missing sources}
    Rollout: {kind: Rollout, on: {R/auto: "true"}, reloads: true}
    Rollout by restart: {kind: Rollout, on: {R/auto: "true", R/rollout-strategy: restart}, source: Secret, reloads: true}
    Rollout without annotation: {kind: Rollout, reloads: false}

env vars:
  flags: [--reload-strategy=env-vars, --reload-on-delete=true]
  ourFlags: [--track=object]
  cases:
    Deployment: {on: {R/auto: "true"}, reloads: true}
    StatefulSet: {kind: StatefulSet, on: {R/auto: "true"}, source: Secret, reloads: true}
    DaemonSet: {kind: DaemonSet, on: {configmap.R/reload: "@-conf"}, reference: none, reloads: true}
    an init container: {on: {R/auto: "true"}, reference: initEnv, reloads: true}
    every key of the object: {on: {R/auto: "true"}, reference: key, change: otherKey, reloads: true}
    deleted before any reload: {on: {R/auto: "true"}, reference: optional, change: delete, reloads: true, differs: Deletion under env-vars}
