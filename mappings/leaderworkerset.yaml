# A stamp replaces only the groups from `partition` upwards.
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: leaderworkerset.x-k8s.io, kind: LeaderWorkerSet, plural: leaderworkersets}
# Each leader Pod owns the StatefulSet of its workers.
throughPod: leaderworkerset.sigs.k8s.io/name
leavesCopies: true
rules:
  # This rolls whole groups, leaders included. leaderTemplate is optional, and an empty one breaks the leaders.
  - path: $.spec.leaderWorkerTemplate.workerTemplate.metadata.annotations
