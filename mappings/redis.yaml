# The OT-CONTAINER-KIT operator, which copies a resource's own annotations to its pods.
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: redis.redis.opstreelabs.in, kind: Redis, plural: redis}
leavesCopies: true
paused:
  - path: $.metadata.annotations['redis.opstreelabs.in/skip-reconcile']
    equals: "true"
rules:
  - path: $.metadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: redis.redis.opstreelabs.in, kind: RedisCluster, plural: redisclusters}
leavesCopies: true
paused:
  - path: $.metadata.annotations['rediscluster.opstreelabs.in/skip-reconcile']
    equals: "true"
rules:
  - path: $.metadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: redis.redis.opstreelabs.in, kind: RedisReplication, plural: redisreplications}
leavesCopies: true
paused:
  - path: $.metadata.annotations['redisreplication.opstreelabs.in/skip-reconcile']
    equals: "true"
rules:
  - workload: {labels: {redis_setup_type: replication}}
    path: $.metadata.annotations
  # The sentinels of spec.sentinel take no annotations, and their StatefulSet is overwritten.
  - action: evict
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: redis.redis.opstreelabs.in, kind: RedisSentinel, plural: redissentinels}
leavesCopies: true
paused:
  - path: $.metadata.annotations['redissentinel.opstreelabs.in/skip-reconcile']
    equals: "true"
rules:
  - path: $.metadata.annotations
