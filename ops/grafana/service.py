"""The dashboards about fleetprof's own work: Findings and Pipeline health."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from ops.grafana.devices import ANY_WORKLOAD, rate
from ops.grafana.links import FINDING_PAGE, TO_DEVICE
from ops.grafana.panels import board, graph, number, open_findings, rows, variable

_JOBS = 'job=~"$job"'


def findings() -> Dashboard:
    mine = f'{ANY_WORKLOAD}, kind=~"$kind"'
    legend = "{{kind}} in {{workload}} ({{finding}})"

    def each(name: str) -> str:
        return f"max by (finding, kind, workload) (fleetprof_finding_{name}{{{mine}}})"

    panels = [
        open_findings(mine).height(10),
        graph(
            "Devices' worth lost",
            "The time that each finding costs: 2 is the work of two devices.",
            "short",
            {legend: f"topk(20, {each('lost_devices')})"},
            [FINDING_PAGE],
        ),
        graph(
            "Change",
            "How much slower than its baseline or its peers.",
            "percentunit",
            {legend: f"topk(20, {each('change_ratio')})"},
            [FINDING_PAGE],
        ),
        graph(
            "Open by kind",
            "Over all workloads.",
            "short",
            {"{{kind}}": 'max by (kind) (fleetprof_findings{state="open", kind=~"$kind"})'},
        ).span(24),
        rows(
            "Open at any time in this range",
            "Resolved findings too, by when they began.",
            "dateTimeAsIso",
            f"1000 * last_over_time(fleetprof_finding_onset_timestamp_seconds{{{mine}}}[$__range])",
            ["kind", "workload", "finding"],
            "onset",
            [FINDING_PAGE],
        ),
    ]
    choices = [
        variable("workload", "fleetprof_device_tasks_total", several=True),
        variable("kind", "fleetprof_findings", several=True),
    ]
    return board("findings", "Findings", "What got worse, and what it costs.", choices, mine, panels)


def pipeline() -> Dashboard:
    def by_process(title: str, description: str, unit: str, expr: str) -> object:
        return graph(title, description, unit, {"{{instance}}": expr})

    tasks = rate("records", f'{_JOBS}, record="task", outcome!="duplicate"', "")
    used = rate("records", f'{_JOBS}, record="task", outcome="used"', "")
    panels = [
        number("Processes down", "Targets that cannot be scraped.", "short", f"sum(1 - up{{{_JOBS}}})"),
        number(
            "Tasks used", "The rest were unmatched, bad or lost.", "percentunit", f"{used} / ({tasks} > 0)"
        ),
        number(
            "Since the last commit",
            "By any worker. One with nothing new makes none.",
            "s",
            "time() - max(fleetprof_last_commit_timestamp_seconds)",
        ),
        number(
            "Since the detectors ran",
            "They pass every 10 seconds.",
            "s",
            "time() - max(fleetprof_detectors_last_pass_timestamp_seconds)",
        ),
        graph(
            "Lag",
            "Messages not yet read. If it keeps growing, add workers.",
            "short",
            {"{{topic}}": "topic:fleetprof_lag_messages:sum"},
        ),
        graph(
            "Records",
            "By what became of them. Task infos that never ran are harmless.",
            "ops",
            {"{{record}} {{outcome}}": rate("records", _JOBS, "record, outcome")},
        ),
        graph(
            "Commits",
            "A worker whose commits fail stops reading, and loses nothing.",
            "ops",
            {"made": rate("commits", _JOBS, ""), "failed": rate("commit_failures", _JOBS, "")},
        ),
        by_process("Partitions", "Held by each worker.", "short", f"fleetprof_partitions{{{_JOBS}}}"),
        by_process(
            "Cores",
            "A worker can use about one.",
            "short",
            f"rate(process_cpu_seconds_total{{{_JOBS}}}[$__rate_interval])",
        ),
        by_process("Memory", "Resident.", "bytes", f"process_resident_memory_bytes{{{_JOBS}}}"),
        graph(
            "Quietest devices",
            "Time since their results were last committed. A device leaves after 15 minutes.",
            "s",
            {
                "{{host}}/{{device}}": "topk(10, time() - max by (host, device) "
                "(fleetprof_device_last_seen_timestamp_seconds))"
            },
            TO_DEVICE,
        ),
        by_process(
            "Series", "Workers share a budget of 200,000.", "short", f"scrape_samples_scraped{{{_JOBS}}}"
        ),
    ]
    choices = [variable("job", 'up{job=~"fleetprof.*"}', several=True).all_value("fleetprof.*")]
    return board("pipeline", "Pipeline health", "Whether the numbers can be trusted.", choices, "", panels)
