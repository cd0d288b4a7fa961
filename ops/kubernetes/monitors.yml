# For the Prometheus Operator. Add this file to kustomization.yml if you run it.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: fleetprof-worker
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: fleetprof, app.kubernetes.io/component: worker}
  podMetricsEndpoints:
    - port: http
      # Keeps the profiled job's `namespace` on fleetprof_device_info.
      honorLabels: true
      relabelings:
        - {targetLabel: job, replacement: fleetprof-worker}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: fleetprof-server
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: fleetprof, app.kubernetes.io/component: server}
  podMetricsEndpoints:
    - port: http
      authorization:
        credentials: {name: fleetprof-token, key: token}
      relabelings:
        - {targetLabel: job, replacement: fleetprof-serve}
