# Prometheus alert rules. With several clusters in one Prometheus, add your cluster label to each `by`.
groups:
  - name: gangline
    rules:
      - alert: GanglineHasNoLeader
        expr: |
          max by (role) (gangline_leader) == 0
          or absent(gangline_leader{role="admission"})
          or absent(gangline_leader{role="watcher"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No {{ $labels.role }} replica leads, so no gang is admitted.
          description: Running gangs are safe. Each replica's /readyz says what it waits for.
      - alert: GanglineHasNoEvictor
        expr: absent(gangline_log_lag_records{role="evictor"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No evictor runs, so no timeout or backoff ends.
          description: Start one. Deadlines are kept, and those that have passed fall due at once.
      - alert: GanglineCannotReachItsLog
        expr: gangline_log_reachable == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach its log."
          description: Its output names the broker or the file, and the cause.
      - alert: GanglineLagsBehindItsLog
        expr: max by (role, topic) (gangline_log_lag_records) > 5000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.role }} is far behind on {{ $labels.topic }}."
          description: Check its CPU limit and the broker's latency.
      - alert: GanglineStepsAreSlow
        expr: |
          histogram_quantile(0.99, sum by (le) (rate(gangline_step_duration_seconds_bucket[10m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Deciding a step takes over a second.
          description: Check the admission service's CPU limit.
      - alert: GanglineIsPaused
        expr: gangline_admission_paused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Gangline admits nothing.
          description: Kueue's controller is live, or Gangline only observes. See `gangline status`.
      - alert: GanglineRefusedAPolicy
        expr: gangline_policies_refused > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A queue or the configuration is bad, and its last good version applies.
          description: "`gangline status` names the object and the field."
      - alert: GanglineSetRecordsAside
        expr: increase(gangline_records_set_aside_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Records of {{ $labels.topic }} could not be read.
          description: Look for another writer on the topic, or services of different releases.
      - alert: GanglineQueueIsInactive
        expr: |
          max by (cluster_queue) (kueue_cluster_queue_status{status="pending"}) == 1
          and sum by (cluster_queue) (kueue_pending_workloads) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Gangs wait in {{ $labels.cluster_queue }}, which admits nothing.
          description: It is stopped, or names a missing flavor. See its Active condition.
      - alert: GanglineGangsKeepTimingOut
        expr: |
          sum by (cluster_queue) (increase(kueue_evicted_workloads_total{reason="PodsReadyTimeout"}[1h])) > 5
        labels: {severity: warning}
        annotations:
          summary: Gangs of {{ $labels.cluster_queue }} are admitted and do not come up.
          description: Its quota may promise more than the nodes hold. See `gangline nodes`.
