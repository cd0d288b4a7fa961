"""Counts every series of a 10,000-device fleet. `pytest -rP` shows the counts."""

import time
from dataclasses import replace

import polars as pl
import pytest

from fleetprof.broker.settings import KafkaSettings
from fleetprof.findings.finding import Finding
from fleetprof.records.kinds import TOPICS
from fleetprof.server.finding_series import ALERTS, MOST_WITH_SERIES, FindingSeries
from fleetprof.server.metrics import Metrics
from fleetprof.server.series import DEFAULT_BUDGET, Series
from fleetprof.simulate.fleet import Fleet, FleetSpec
from fleetprof.worker.lane import Lane, LaneOptions

DEVICES, PARTITIONS = 10_000, KafkaSettings.partitions


@pytest.fixture(scope="module")
def one_device():
    lane = Lane("", LaneOptions())
    fleet = Fleet(FleetSpec(devices=1, pmu=True, memory=True), 10**18, for_wire=False)
    lane.process([*fleet.advance(3), *fleet.end()], {})
    results = lane.drain()
    # Series go by op type, so one of each type's shapes stands for the rest.
    return results | {kind: results[kind].unique(["op_type", "task_type"]) for kind in ("op", "pmu")}


def worker_of(partition, one_device, workloads):
    """One worker for each partition is the worst case, since each has its own workload series."""
    number = pl.col("source")
    devices = pl.DataFrame({"source": range(partition, DEVICES, PARTITIONS)}).with_columns(
        host=pl.format("host-{}", number // 8),
        device=(number % 8).cast(pl.Int32),
        workload=pl.format("job-{}", number * workloads // DEVICES),
    )
    results = {
        kind: rows.drop(devices.columns).join(devices, how="cross") for kind, rows in one_device.items()
    }
    metrics, budget = Metrics(), DEFAULT_BUDGET // PARTITIONS
    metrics.note_commit(results, {"lane": Series.empty().updated(results, time.time(), budget)}, budget)
    metrics.lag = {(topic, partition): 0 for topic in TOPICS}
    return metrics


def flooded_server():
    one = Finding("regression", "job", 1, 2, change=0.1)
    found = [replace(one, kind=kind, id=f"{kind}{n}") for kind in ALERTS for n in range(MOST_WITH_SERIES)]
    return FindingSeries().families(found, "")


# With many workloads, PMU gives up its series.
@pytest.mark.parametrize(("workloads", "with_pmu"), [(40, 40), (1250, 0)])
def test_ten_thousand_devices_stay_under_200_000_series_in_all(one_device, workloads, with_pmu):
    families = [*flooded_server()]
    for partition in range(PARTITIONS):
        families += worker_of(partition, one_device, workloads).collect()
    found = [sample for family in families for sample in family.samples]

    def distinct(name, *labels):
        return len(
            {tuple(s.labels[label] for label in labels) for s in found if s.name == f"fleetprof_{name}"}
        )

    # What Prometheus adds: the recording rules, each finding's held value and alert, and each target's own.
    derived = 2 * distinct("workload_op_calls_total", "workload", "op_type") + workloads
    derived += 3 * distinct("finding_open", "finding") + 30 * (PARTITIONS + 1)
    print(f"{len(found):,} series exported and {derived:,} derived")
    assert len(found) + derived < 200_000
    for name in ("device_tasks_total", "device_op_seconds_total", "device_memory_allocated_bytes"):
        assert distinct(name, "host", "device") == DEVICES, name
    assert distinct("workload_pmu_sum_total", "workload") >= with_pmu
