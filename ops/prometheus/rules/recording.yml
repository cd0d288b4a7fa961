# None is by device: on a large fleet each such rule would add 10,000 series.
groups:
  - name: fleetprof-recording
    rules:
      - record: workload_op:fleetprof_op_seconds:rate5m
        expr: sum by (workload, op_type) (rate(fleetprof_workload_op_seconds_total[5m]))

      - record: workload_op:fleetprof_op_calls:rate5m
        expr: sum by (workload, op_type) (rate(fleetprof_workload_op_calls_total[5m]))

      - record: workload:fleetprof_devices:count
        expr: count by (workload) (max by (workload, host, device) (fleetprof_device_tasks_total))

      - record: topic:fleetprof_lag_messages:sum
        expr: sum by (topic) (max by (topic, partition) (fleetprof_lag_messages))

      # An outcome has no series until its first record, and `increase` would miss that first step.
      - record: outcome:fleetprof_records:increase15m
        expr: |
          sum by (record, outcome) (
            (fleetprof_records_total unless last_over_time(fleetprof_records_total[1h] offset 15m))
            or increase(fleetprof_records_total[15m])
          )
