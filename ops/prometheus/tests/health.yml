rule_files: [../rules/recording.yml, ../rules/health.yml]
evaluation_interval: 1m
group_eval_order: [fleetprof-recording, fleetprof-health]

tests:
  - name: a restart is quiet, a long absence is not, and other jobs are not ours
    interval: 1m
    input_series:
      - {series: 'up{job="fleetprof-worker", instance="w"}', values: 1 0 0 0 1 0x10}
      - {series: 'up{job="node", instance="n"}', values: 0x15}
    alert_rule_test:
      - {eval_time: 3m, alertname: FleetprofDown, exp_alerts: []}
      - eval_time: 12m
        alertname: FleetprofDown
        exp_alerts:
          - exp_labels: {job: fleetprof-worker, instance: w, severity: warning}
            exp_annotations:
              summary: A fleetprof process does not answer.
              description: w of fleetprof-worker cannot be scraped.

  - name: a backlog that shrinks, and then grows
    interval: 1m
    input_series:
      - {series: 'fleetprof_lag_messages{topic="tasks", partition="0"}', values: 90000-1000x29 60000+1000x30}
    alert_rule_test:
      - {eval_time: 25m, alertname: FleetprofLagging, exp_alerts: []}
      - eval_time: 50m
        alertname: FleetprofLagging
        exp_alerts:
          - exp_labels: {topic: tasks, severity: warning}
            exp_annotations:
              summary: Workers are not catching up with Kafka.
              description: 80k messages of tasks are unread.

  - name: one idle worker is quiet, and all of them are not
    interval: 1m
    input_series:
      - {series: 'fleetprof_last_commit_timestamp_seconds{instance="a"}', values: 0x80}
      - {series: 'fleetprof_last_commit_timestamp_seconds{instance="b"}', values: 0+60x40 2400x40}
    alert_rule_test:
      - {eval_time: 45m, alertname: FleetprofDataStale, exp_alerts: []}
      - eval_time: 75m
        alertname: FleetprofDataStale
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No results are reaching the store.
              description: The last commit was 35m 0s ago.

  - name: records that come late are not lost, and a counter's first step counts
    interval: 1m
    input_series:
      - {series: 'fleetprof_records_total{record="task", outcome="lost"}', values: _ _ 50x40}
      - {series: 'fleetprof_records_total{record="task", outcome="recovered"}', values: _ _ _ 50x39}
      - {series: 'fleetprof_records_total{record="pmu", outcome="lost"}', values: _x30 70x12}
    alert_rule_test:
      - {eval_time: 10m, alertname: FleetprofRecordsLost, exp_alerts: []}
      - eval_time: 38m
        alertname: FleetprofRecordsLost
        exp_alerts:
          - exp_labels: {record: pmu, severity: warning}
            exp_annotations:
              summary: Records were sent and have not arrived.
              description: 70 pmu records were lost in 15 minutes.

  - name: rejects fire and then age out, and repeats are harmless
    interval: 1m
    input_series:
      - {series: 'fleetprof_records_total{record="task", outcome="rejected"}', values: _ 3x30}
      - {series: 'fleetprof_records_total{record="task", outcome="duplicate"}', values: 0+100x30}
    alert_rule_test:
      - {eval_time: 25m, alertname: FleetprofRecordsRejected, exp_alerts: []}
      - eval_time: 8m
        alertname: FleetprofRecordsRejected
        exp_alerts:
          - exp_labels: {record: task, severity: warning}
            exp_annotations:
              summary: Records cannot be read.
              description: 3 task records were rejected or invalid in 15 minutes.

  - name: a few unmatched tasks, and then a fifth of them
    interval: 1m
    input_series:
      - {series: 'fleetprof_records_total{record="task", outcome="used"}', values: 0+800x80}
      - {series: 'fleetprof_records_total{record="task", outcome="unmatched"}', values: 0+1x29 30+200x50}
      - {series: 'fleetprof_records_total{record="task_info", outcome="unmatched"}', values: 0+900x80}
    alert_rule_test:
      - {eval_time: 29m, alertname: FleetprofTasksUnmatched, exp_alerts: []}
      - eval_time: 70m
        alertname: FleetprofTasksUnmatched
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Many tasks have no task info.
              description: 20% of tasks cannot be named.

  - name: one refused commit, and then every one
    interval: 1m
    input_series:
      - {series: 'fleetprof_commit_failures_total{instance="w"}', values: 0 0 1x9 61+60x10}
    alert_rule_test:
      - {eval_time: 8m, alertname: FleetprofCommitsFailing, exp_alerts: []}
      - eval_time: 20m
        alertname: FleetprofCommitsFailing
        exp_alerts:
          - exp_labels: {instance: w, severity: critical}
            exp_annotations:
              summary: The store refuses commits.
              description: w has stopped reading until it can write to the store.

  - name: detectors that stop
    interval: 1m
    input_series:
      - {series: fleetprof_detectors_leading, values: 1x60}
      - {series: fleetprof_detectors_last_pass_timestamp_seconds, values: 0+60x30 1800x30}
    alert_rule_test:
      - {eval_time: 35m, alertname: FleetprofDetectorsStalled, exp_alerts: []}
      - eval_time: 55m
        alertname: FleetprofDetectorsStalled
        exp_alerts: &stalled
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The detectors are not running.
              description: Findings neither open nor resolve. The /readyz of `serve` gives the cause.

  - name: detectors that never finish a pass
    interval: 1m
    input_series:
      - {series: fleetprof_detectors_leading, values: 1x20}
    alert_rule_test:
      - {eval_time: 15m, alertname: FleetprofDetectorsStalled, exp_alerts: *stalled}

  - name: one retry, and then a receiver that stays away
    interval: 1m
    input_series:
      - {series: 'fleetprof_notifications_total{receiver="webhook-1", outcome="failed"}', values: 0 1x14 2+1x20}
    alert_rule_test:
      - {eval_time: 12m, alertname: FleetprofNotificationsFailing, exp_alerts: []}
      - eval_time: 30m
        alertname: FleetprofNotificationsFailing
        exp_alerts:
          - exp_labels: {receiver: webhook-1, severity: warning}
            exp_annotations:
              summary: Findings are not reaching a receiver.
              description: Requests to webhook-1 keep failing.
