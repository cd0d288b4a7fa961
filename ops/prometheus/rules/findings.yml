# The alerts' labels are those that `fleetprof serve --alertmanager` sends, so the two never page twice.
groups:
  - name: fleetprof-findings
    rules:
      # While no `serve` answers, findings stay as they were, so that its restart does not page again.
      - record: finding:fleetprof_finding_open:held
        expr: |
          max by (finding, kind, workload) (
            fleetprof_finding_open
            or (finding:fleetprof_finding_open:held unless on () fleetprof_findings)
          ) and on () last_over_time(fleetprof_findings[15m])

      # There is no `for`: the detectors have already waited for proof.
      - alert: FleetprofRegression
        expr: finding:fleetprof_finding_open:held{kind="regression"}
        labels:
          severity: warning
        annotations:
          summary: Kernels have become slower.
          description: &description >-
            {{ range printf "topk(1, fleetprof_finding_info{finding=%q} or on () last_over_time(fleetprof_finding_info{finding=%q}[15m]))"
            $labels.finding $labels.finding | query }}{{ .Labels.summary }}{{ end }}
          url: &url >-
            {{ range printf "topk(1, fleetprof_finding_info{finding=%q} or on () last_over_time(fleetprof_finding_info{finding=%q}[15m]))"
            $labels.finding $labels.finding | query }}{{ .Labels.url }}{{ end }}

      - alert: FleetprofStraggler
        expr: finding:fleetprof_finding_open:held{kind="straggler"}
        labels:
          severity: warning
        annotations:
          summary: A device is slower than its peers.
          description: *description
          url: *url

      - alert: FleetprofFallback
        expr: finding:fleetprof_finding_open:held{kind="fallback"}
        labels:
          severity: warning
        annotations:
          summary: An op has fallen back to the AI CPU.
          description: *description
          url: *url

      - alert: FleetprofMemoryLeak
        expr: finding:fleetprof_finding_open:held{kind="memory_leak"}
        labels:
          severity: critical
        annotations:
          summary: A device's memory keeps growing.
          description: *description
          url: *url

      - alert: FleetprofSilentRank
        expr: finding:fleetprof_finding_open:held{kind="silent"}
        labels:
          severity: critical
        annotations:
          summary: A rank is silent while its peers run.
          description: *description
          url: *url

      - alert: FleetprofTooManyFindings
        expr: |
          max by (kind) (fleetprof_findings{state="open"})
            > count by (kind) (finding:fleetprof_finding_open:held)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Some open findings have no alert of their own.
          description: "{{ $value }} findings of kind {{ $labels.kind }} are open. The web page lists them all."
