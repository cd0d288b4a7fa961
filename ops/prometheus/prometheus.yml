global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules/*.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

# The rules and dashboards know our targets by a job name that starts with `fleetprof`.
scrape_configs:
  - job_name: fleetprof-worker
    static_configs:
      - targets: ["worker-1:9464", "worker-2:9464"]
  - job_name: fleetprof-serve
    authorization:
      credentials_file: /secrets/token/value
    static_configs:
      - targets: ["serve:9464"]
