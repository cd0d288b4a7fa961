apiVersion: 1
providers:
  - name: fleetprof
    folder: fleetprof
    type: file
    options:
      path: /etc/grafana/dashboards
