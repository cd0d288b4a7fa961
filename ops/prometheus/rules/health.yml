groups:
  - name: fleetprof-health
    rules:
      - alert: FleetprofDown
        expr: up{job=~"fleetprof.*"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A fleetprof process does not answer.
          description: "{{ $labels.instance }} of {{ $labels.job }} cannot be scraped."

      # A backlog that shrinks needs nobody.
      - alert: FleetprofLagging
        expr: topic:fleetprof_lag_messages:sum > 1000 and deriv(topic:fleetprof_lag_messages:sum[10m]) >= 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Workers are not catching up with Kafka.
          description: "{{ $value | humanize }} messages of {{ $labels.topic }} are unread."

      # One workload's silence is no alert, since jobs end.
      - alert: FleetprofDataStale
        expr: time() - max(max_over_time(fleetprof_last_commit_timestamp_seconds[1d])) > 30 * 60
        labels:
          severity: warning
        annotations:
          summary: No results are reaching the store.
          description: "The last commit was {{ $value | humanizeDuration }} ago."

      - alert: FleetprofRecordsLost
        expr: |
          sum by (record) (
            outcome:fleetprof_records:increase15m{outcome="lost"}
            or -outcome:fleetprof_records:increase15m{outcome="recovered"}
          ) >= 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Records were sent and have not arrived.
          description: "{{ $value | humanize }} {{ $labels.record }} records were lost in 15 minutes."

      - alert: FleetprofRecordsRejected
        expr: sum by (record) (outcome:fleetprof_records:increase15m{outcome=~"rejected|invalid"}) >= 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Records cannot be read.
          description: "{{ $value | humanize }} {{ $labels.record }} records were rejected or invalid in 15 minutes."

      # A few tasks at a session's edges have no task info.
      - alert: FleetprofTasksUnmatched
        expr: |
          sum(outcome:fleetprof_records:increase15m{record="task", outcome="unmatched"})
            / sum(outcome:fleetprof_records:increase15m{record="task", outcome=~"used|unmatched"}) > 0.05
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Many tasks have no task info.
          description: "{{ $value | humanizePercentage }} of tasks cannot be named."

      - alert: FleetprofCommitsFailing
        expr: rate(fleetprof_commit_failures_total[3m]) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The store refuses commits.
          description: "{{ $labels.instance }} has stopped reading until it can write to the store."

      - alert: FleetprofDetectorsStalled
        expr: |
          count(fleetprof_detectors_leading)
            unless time() - max(fleetprof_detectors_last_pass_timestamp_seconds) < 10 * 60
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The detectors are not running.
          description: Findings neither open nor resolve. The /readyz of `serve` gives the cause.

      - alert: FleetprofNotificationsFailing
        expr: |
          sum by (receiver) (rate(fleetprof_notifications_total{outcome="failed"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Findings are not reaching a receiver.
          description: "Requests to {{ $labels.receiver }} keep failing."
