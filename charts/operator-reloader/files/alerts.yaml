# The chart fills in the job, the threshold and the runbook, and adds prometheusRule.alertLabels.
# An alert about a target carries its namespace, so that it can be routed to the team that owns it.
rules:
  - alert: OperatorReloaderPodsStale
    expr: max by (job, namespace, kind, name) (operator_reloader_target_stale_seconds{job=$JOB, reason!="Unverified"}) > $STALE_SECONDS
    for: 5m
    annotations:
      summary: 'Pods of {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} have been running with old configuration for too long'
      description: Run `operator-reloader explain -n {{ $labels.namespace }} {{ $labels.kind }}/{{ $labels.name }}` to see which, and why.
      runbook_url: $RUNBOOK#reasons
  - alert: OperatorReloaderStaleCertificateExpiring
    expr: min by (job) (operator_reloader_stale_certificate_expiry_timestamp_seconds{job=$JOB}) - time() < 7 * 86400
    for: 15m
    annotations:
      summary: Stale pods hold a certificate that has expired, or will within a week
      description: Run `operator-reloader status -A` to see which, and what keeps them from restarting.
      runbook_url: $RUNBOOK#reasons
  - alert: OperatorReloaderReloadReverted
    expr: max by (job, namespace, kind, name) (operator_reloader_target_stale_seconds{job=$JOB, state="Reverted"})
    for: 5m
    annotations:
      summary: 'Something undoes the restart of {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} before its pods are replaced'
      description: Run `operator-reloader explain -n {{ $labels.namespace }} {{ $labels.kind }}/{{ $labels.name }}` to see who, and the remedy.
      runbook_url: $RUNBOOK#reverted
  - alert: OperatorReloaderReloadFailing
    expr: max by (job, namespace, kind, name, state, reason) (operator_reloader_target_stale_seconds{job=$JOB, state=~"Failed|Stalled"})
    for: 2m
    annotations:
      summary: 'The reload of {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} is {{ $labels.state }} with reason {{ $labels.reason }}'
      description: Run `operator-reloader explain -n {{ $labels.namespace }} {{ $labels.kind }}/{{ $labels.name }}` to see the cause and the remedy.
      runbook_url: $RUNBOOK#stalled
  - alert: OperatorReloaderChangeHeld
    expr: max by (job, namespace, kind, name, reason) (operator_reloader_target_stale_seconds{job=$JOB, reason=~"Halted|Unproven|InvalidCertificate|LastReadyPod"})
    for: 2m
    annotations:
      summary: 'A change is kept from {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }}, with reason {{ $labels.reason }}'
      description: Run `operator-reloader explain -n {{ $labels.namespace }} {{ $labels.kind }}/{{ $labels.name }}` to see why. Correct the source, or let the change go with `operator-reloader resume`.
      runbook_url: $RUNBOOK#held
  - alert: OperatorReloaderSourceFlapping
    # The brake lets a reload through now and then, so the series has gaps while the source still flaps.
    expr: max by (job, namespace, kind, name) (max_over_time(operator_reloader_target_stale_seconds{job=$JOB, reason="Flapping"}[5m]))
    for: 15m
    annotations:
      summary: 'A source changes so often that the reloads of {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} are being slowed down'
      description: The target's ReloadHeld Event names the source and its last writer.
      runbook_url: $RUNBOOK#they-keep-restarting
  - alert: OperatorReloaderNoLeader
    expr: absent(operator_reloader_leader{job=$JOB} == 1)
    for: 5m
    annotations:
      summary: No replica is leading, so nothing is reloaded
      description: Check that the pods run, are scraped, and may update their Lease.
      runbook_url: $RUNBOOK#no-replica-leads
  - alert: OperatorReloaderWatchDown
    expr: min by (job, kind, namespace) (operator_reloader_watch_up{job=$JOB}) == 0
    for: 10m
    annotations:
      summary: 'Changes to {{ $labels.kind }} objects are not being seen'
      description: Run `operator-reloader check`. The cause is most often a missing right.
      runbook_url: $RUNBOOK#a-watch-is-down
  - alert: OperatorReloaderLedgerNotWritable
    expr: operator_reloader_ledger_writable{job=$JOB} == 0 and operator_reloader_leader{job=$JOB} == 1
    for: 5m
    annotations:
      summary: The controller cannot store its state, so no reload can start
      description: Check the controller's right to write ConfigMaps in its namespace, and any quota there.
      runbook_url: $RUNBOOK#the-ledger-cannot-be-stored
  - alert: OperatorReloaderMappingInvalid
    expr: max by (job) (operator_reloader_mapping_errors{job=$JOB}) > 0
    for: 10m
    annotations:
      summary: A mapping or policy file is invalid
      description: Run `operator-reloader check` to see the file and the mistake.
      runbook_url: $RUNBOOK#a-mapping-or-policy-file-is-invalid
