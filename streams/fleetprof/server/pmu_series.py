"""The PMU part of /metrics."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, Metric

from fleetprof.records.results import Results


class PmuSeries:
    def __init__(self) -> None:
        self._measured = 0

    def note_commit(self, results: Results, now: float, budget: int) -> None:
        if "pmu" in results:
            self._measured += int(results["pmu"]["count"].sum())

    def collect(self) -> Iterator[Metric]:
        yield CounterMetricFamily("fleetprof_pmu_measured_tasks", "Executions with counters.", self._measured)
