route:
  receiver: operators
  # Findings that open together in one job make one notification.
  group_by: [alertname, workload]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 12h

inhibit_rules:
  # These follow from a store that cannot be written.
  - source_matchers: ['alertname="FleetprofCommitsFailing"']
    target_matchers: ['alertname=~"FleetprofLagging|FleetprofDataStale|FleetprofDetectorsStalled"']

receivers:
  # Alerts show on Alertmanager's own page until this has a destination, such as:
  #   webhook_configs:
  #     - url: https://pager.example.com/hook
  - name: operators
