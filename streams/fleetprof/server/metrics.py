"""What /metrics shows. Every figure moves only after the commit that holds it."""

import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence

import orjson
import polars as pl
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric

from fleetprof.records.memory_rows import LEDGER_FAULTS
from fleetprof.records.results import Results
from fleetprof.server.memory_series import MEMORY_GAUGES
from fleetprof.server.pmu_series import PmuSeries
from fleetprof.server.series import (
    DEVICE,
    OP,
    OTHER,
    WORKLOAD,
    Series,
    add_devices,
    add_ops,
    no_ops,
    op_rows,
    workload_budget,
)

Family = type[CounterMetricFamily] | type[GaugeMetricFamily]

_INFO_LABEL = re.compile(r"namespace|pod_name|container_name|[a-z][a-z0-9_]*_version")

# Column, name after the scope's prefix, type, help.
_DEVICE_METRICS: list[tuple[str, str, Family, str]] = [
    ("tasks", "tasks", CounterMetricFamily, "Executions that count in the device's op time."),
    ("task_ns", "task_seconds", CounterMetricFamily, "Their summed durations: the base of msprof's ratio."),
    (
        "communication_ns",
        "communication_seconds",
        CounterMetricFamily,
        "Summed durations of communication ops.",
    ),
    ("busy_ns", "busy_seconds", CounterMetricFamily, "Time in which any stream ran a task or communicated."),
    ("lost", "lost_records", GaugeMetricFamily, "Records that were sent and have not arrived."),
    (
        "seen",
        "last_seen_timestamp_seconds",
        GaugeMetricFamily,
        "When the device's results were last committed.",
    ),
]
_OP_METRICS: list[tuple[str, str, Family, str]] = [
    ("count", "op_calls", CounterMetricFamily, "Executions of the op type."),
    ("total_ns", "op_seconds", CounterMetricFamily, "Their summed durations."),
    ("min_ns", "op_min_seconds", GaugeMetricFamily, "The shortest of them."),
    ("max_ns", "op_max_seconds", GaugeMetricFamily, "The longest of them."),
]
_MEMORY_METRICS: list[tuple[str, str, Family, str]] = [
    (column, name, GaugeMetricFamily, doc) for column, name, doc in MEMORY_GAUGES
]


class Metrics:
    """A Prometheus collector. Writers replace whole values, so that a scrape takes no lock."""

    def __init__(self) -> None:
        self.lanes: dict[str, Series] = {}
        self.lag: dict[tuple[str, int], int] = {}
        self.failed_commits = 0
        self.uncommitted_messages = 0
        self._workload_ops = no_ops(WORKLOAD)
        self._records: Counter[tuple[str, str]] = Counter()
        self._pmu = PmuSeries()
        self._memory_faults: dict[str, int] = {}
        self._commits = 0
        self._committed_at: float | None = None

    def note_commit(self, results: Results, series: dict[str, Series], budget: int) -> None:
        now = time.time()
        self.lanes = self.lanes | series
        new_ops = op_rows(results, WORKLOAD, now)
        self._workload_ops = add_ops(self._workload_ops, new_ops, WORKLOAD, now, workload_budget(budget) // 2)
        self._pmu.note_commit(results, now, workload_budget(budget) // 2)
        if "tally" in results:
            # A counter cannot fall, so records that were counted lost and then came have their own outcome.
            outcome = pl.when(pl.col("count") < 0).then(pl.lit("recovered")).otherwise("outcome")
            counts = results["tally"].group_by("record", outcome.alias("outcome")).agg(pl.sum("count").abs())
            self._records = self._records + Counter({(kind, fate): n for kind, fate, n in counts.iter_rows()})
        if "ledger" in results:
            self._memory_faults = {
                fault: self._memory_faults.get(fault, 0) + int(results["ledger"][fault].sum())
                for fault in LEDGER_FAULTS
            }
        self._commits += 1
        self.uncommitted_messages = 0
        self._committed_at = now

    def drop_lane(self, name: str) -> None:
        self.lanes = {lane: series for lane, series in self.lanes.items() if lane != name}

    def collect(self) -> Iterator[Metric]:
        if lanes := list(self.lanes.values()):
            # Lanes share a label set only through `other`, or when producers ignore the message key.
            devices = add_devices(pl.concat(lane.devices for lane in lanes)).with_columns(
                pl.col("lost").clip(0)
            )
            yield from _families("device", devices, DEVICE, _DEVICE_METRICS)
            yield _device_info(devices)
            yield from _op_families("device", pl.concat(lane.device_ops for lane in lanes), DEVICE)
            by_component = [*DEVICE, "component"]
            memory = pl.concat(lane.memory for lane in lanes).sort("seen").unique(by_component, keep="last")
            yield from _families("device", memory, by_component, _MEMORY_METRICS)
        yield from _op_families("workload", self._workload_ops, WORKLOAD)
        yield from self._pmu.collect()

        records = CounterMetricFamily(
            "fleetprof_records", "Records by what became of them.", labels=["record", "outcome"]
        )
        for labels, count in self._records.items():
            records.add_metric(labels, count)
        yield records
        faults = CounterMetricFamily("fleetprof_memory_faults", "What the ledger found.", labels=["fault"])
        for fault, count in self._memory_faults.items():
            faults.add_metric([fault], count)
        yield faults
        lag = GaugeMetricFamily(
            "fleetprof_lag_messages", "Messages not yet read.", labels=["topic", "partition"]
        )
        for (topic, partition), messages in self.lag.items():
            lag.add_metric([topic, str(partition)], messages)
        yield lag
        yield GaugeMetricFamily(
            "fleetprof_uncommitted_messages", "Read since the last commit.", self.uncommitted_messages
        )
        yield GaugeMetricFamily(
            "fleetprof_partitions", "Partition numbers that this process holds.", len(lanes)
        )
        yield CounterMetricFamily("fleetprof_commits", "Commits to the store.", self._commits)
        yield CounterMetricFamily(
            "fleetprof_commit_failures", "Attempts that the store refused.", self.failed_commits
        )
        if self._committed_at:
            yield GaugeMetricFamily(
                "fleetprof_last_commit_timestamp_seconds", "The last commit.", self._committed_at
            )


def _device_info(devices: pl.DataFrame) -> Metric:
    family = InfoMetricFamily("fleetprof_device", "The latest session's chip, rank, pod and versions.")
    for *device, about in (
        devices.filter(pl.col("host") != OTHER).drop_nulls("about").select(*DEVICE, "about").rows()
    ):
        session = orjson.loads(about)
        labels = {
            name: value
            for name, value in orjson.loads(session.pop("labels")).items()
            if _INFO_LABEL.fullmatch(name)
        }
        labels |= {name: str(value) for name, value in session.items() if value is not None}
        # npu-exporter calls the device `id`.
        family.add_metric([], labels | dict(zip(DEVICE, device, strict=True)) | {"id": device[1]})
    return family


def _op_families(scope: str, ops: pl.DataFrame, group: Sequence[str]) -> Iterator[Metric]:
    ops = ops.group_by(*group, *OP).agg(
        pl.sum("count", "total_ns"),
        pl.col("min_ns").filter("extremes").min(),
        pl.col("max_ns").filter("extremes").max(),
    )
    return _families(scope, ops, [*group, *OP], _OP_METRICS)


def _families(
    scope: str, rows: pl.DataFrame, labels: Sequence[str], metrics: list[tuple[str, str, Family, str]]
) -> Iterator[Metric]:
    label_values = rows.select(labels).rows()
    for column, name, family_type, doc in metrics:
        family = family_type(f"fleetprof_{scope}_{name}", doc, labels=labels)
        values = rows[column] / 1e9 if column.endswith("_ns") else rows[column]
        for row_labels, value in zip(label_values, values.to_list(), strict=True):
            if value is not None:
                family.add_metric(row_labels, value)
        yield family
