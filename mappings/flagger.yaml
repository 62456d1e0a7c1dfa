# A Canary owns the primary workload, which inherits the opt-in. Only a promotion may change it.
apiVersion: operator-reloader.io/v1
kind: Mapping
owner: {group: flagger.app, kind: Canary, plural: canaries}
rules:
  - action: leave
