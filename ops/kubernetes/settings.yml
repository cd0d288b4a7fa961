apiVersion: v1
kind: ConfigMap
metadata:
  name: fleetprof
data:
  FLEETPROF_BROKERS: kafka:9092
  FLEETPROF_STORE: s3://profiles/fleet
  # Where people reach the web page. This one suits `kubectl port-forward service/fleetprof 8080:80`.
  FLEETPROF_EXTERNAL_URL: http://127.0.0.1:8080
