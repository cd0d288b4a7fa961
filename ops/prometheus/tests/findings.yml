rule_files: [../rules/findings.yml]
evaluation_interval: 1m

tests:
  - name: each kind fires while it is open, and only then
    interval: 1m
    input_series:
      - {series: 'fleetprof_findings{kind="regression", state="resolved"}', values: 0x10}
      - {series: 'fleetprof_finding_open{finding="f0", kind="regression", workload="train"}', values: _ _ 1 1 stale}
      - {series: 'fleetprof_finding_info{finding="f0", summary="Story 0.", url="http://page/0"}', values: _ _ 1 1 stale}
      - {series: 'fleetprof_finding_open{finding="f1", kind="straggler", workload="train"}', values: _ _ 1 1 stale}
      - {series: 'fleetprof_finding_info{finding="f1", summary="Story 1.", url="http://page/1"}', values: _ _ 1 1 stale}
      - {series: 'fleetprof_finding_open{finding="f2", kind="fallback", workload="train"}', values: _ _ 1 1 stale}
      - {series: 'fleetprof_finding_info{finding="f2", summary="Story 2.", url="http://page/2"}', values: _ _ 1 1 stale}
      - {series: 'fleetprof_finding_open{finding="f3", kind="memory_leak", workload="train"}', values: _ _ 1 1 stale}
      - {series: 'fleetprof_finding_info{finding="f3", summary="Story 3.", url="http://page/3"}', values: _ _ 1 1 stale}
      - {series: 'fleetprof_finding_open{finding="f4", kind="silent", workload="train"}', values: _ _ 1 1 stale}
      - {series: 'fleetprof_finding_info{finding="f4", summary="Story 4.", url="http://page/4"}', values: _ _ 1 1 stale}
    alert_rule_test:
      - eval_time: 2m
        alertname: FleetprofRegression
        exp_alerts:
          - exp_labels: {finding: f0, kind: regression, workload: train, severity: warning}
            exp_annotations: {summary: "Kernels have become slower.", description: Story 0., url: "http://page/0"}
      - {eval_time: 4m, alertname: FleetprofRegression, exp_alerts: []}
      - eval_time: 2m
        alertname: FleetprofStraggler
        exp_alerts:
          - exp_labels: {finding: f1, kind: straggler, workload: train, severity: warning}
            exp_annotations: {summary: "A device is slower than its peers.", description: Story 1., url: "http://page/1"}
      - {eval_time: 4m, alertname: FleetprofStraggler, exp_alerts: []}
      - eval_time: 2m
        alertname: FleetprofFallback
        exp_alerts:
          - exp_labels: {finding: f2, kind: fallback, workload: train, severity: warning}
            exp_annotations: {summary: "An op has fallen back to the AI CPU.", description: Story 2., url: "http://page/2"}
      - {eval_time: 4m, alertname: FleetprofFallback, exp_alerts: []}
      - eval_time: 2m
        alertname: FleetprofMemoryLeak
        exp_alerts:
          - exp_labels: {finding: f3, kind: memory_leak, workload: train, severity: critical}
            exp_annotations: {summary: "A device's memory keeps growing.", description: Story 3., url: "http://page/3"}
      - {eval_time: 4m, alertname: FleetprofMemoryLeak, exp_alerts: []}
      - eval_time: 2m
        alertname: FleetprofSilentRank
        exp_alerts:
          - exp_labels: {finding: f4, kind: silent, workload: train, severity: critical}
            exp_annotations: {summary: "A rank is silent while its peers run.", description: Story 4., url: "http://page/4"}
      - {eval_time: 4m, alertname: FleetprofSilentRank, exp_alerts: []}

  - name: two servers make one alert, which outlives their restart but not a long absence
    interval: 1m
    input_series:
      - {series: 'fleetprof_findings{instance="a"}', values: 1 1 stale}
      - {series: 'fleetprof_finding_open{instance="a", finding="f", kind="silent", workload="w"}', values: 1 1 stale}
      - {series: 'fleetprof_finding_open{instance="b", finding="f", kind="silent", workload="w"}', values: 1 1 stale}
      - {series: 'fleetprof_finding_info{finding="f", summary="Old.", url="u"}', values: 1 stale}
      - {series: 'fleetprof_finding_info{finding="f", summary="New.", url="u"}', values: _ 1 stale}
    alert_rule_test:
      - eval_time: 1m
        alertname: FleetprofSilentRank
        exp_alerts:
          - exp_labels: {finding: f, kind: silent, workload: w, severity: critical}
            exp_annotations: {summary: A rank is silent while its peers run., description: New., url: u}
    promql_expr_test:
      - eval_time: 12m
        expr: count(ALERTS{alertname="FleetprofSilentRank", alertstate="firing"})
        exp_samples: [{labels: "{}", value: 1}]
      - {eval_time: 20m, expr: ALERTS, exp_samples: []}

  - name: findings past the cap on series
    interval: 1m
    input_series:
      - {series: 'fleetprof_findings{kind="silent", state="open"}', values: 1x9 150x10}
      - {series: 'fleetprof_finding_open{finding="f", kind="silent", workload="w"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: FleetprofTooManyFindings, exp_alerts: []}
      - eval_time: 16m
        alertname: FleetprofTooManyFindings
        exp_alerts:
          - exp_labels: {kind: silent, severity: warning}
            exp_annotations:
              summary: Some open findings have no alert of their own.
              description: 150 findings of kind silent are open. The web page lists them all.
