# The OT-CONTAINER-KIT operator, which copies a resource's own annotations to its pods.
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: redis.redis.opstreelabs.in, kind: Redis, plural: redis}
paused:
  - path: $.metadata.annotations['redis.opstreelabs.in/skip-reconcile']
    equals: "true"
rules:
  - path: $.metadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: redis.redis.opstreelabs.in, kind: RedisCluster, plural: redisclusters}
paused:
  - path: $.metadata.annotations['rediscluster.opstreelabs.in/skip-reconcile']
    equals: "true"
rules:
  - path: $.metadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: redis.redis.opstreelabs.in, kind: RedisReplication, plural: redisreplications}
paused:
  - path: $.metadata.annotations['redisreplication.opstreelabs.in/skip-reconcile']
    equals: "true"
rules:
  - path: $.metadata.annotations
---
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: redis.redis.opstreelabs.in, kind: RedisSentinel, plural: redissentinels}
paused:
  - path: $.metadata.annotations['redissentinel.opstreelabs.in/skip-reconcile']
    equals: "true"
rules:
  - path: $.metadata.annotations
