"""The PMU part of /metrics: for each op type and metric, two counters whose quotient is its value."""

from collections.abc import Iterator

import polars as pl
from prometheus_client.core import CounterMetricFamily, Metric

from fleetprof.pmu.sums import metric_sums
from fleetprof.records.results import ROW_SCHEMAS, Results
from fleetprof.server.series import OP, add_ops
from fleetprof.views.rules import KERNEL, OP_TYPE_OR_NAME

# Each metric is ranked by itself, so that each has its own `other`.
_GROUP = ("workload", "metric")
_LONGEST_LABEL = 200


class PmuSeries:
    def __init__(self) -> None:
        self._measured = 0
        self._ops = _as_ops(pl.DataFrame(schema=ROW_SCHEMAS["pmu"]), 0)

    def note_commit(self, results: Results, now: float, budget: int) -> None:
        new = self._ops.clear()
        if "pmu" in results:
            self._measured += int(results["pmu"]["count"].sum())
            new = _as_ops(results["pmu"], now)
        if new.height or self._ops.height:
            self._ops = add_ops(self._ops, new, _GROUP, now, max(budget - 1, 0))

    def collect(self) -> Iterator[Metric]:
        yield CounterMetricFamily("fleetprof_pmu_measured_tasks", "Executions with counters.", self._measured)
        labels, ops = [*_GROUP, *OP], self._ops
        for name, column, doc in (
            ("sum", "total_ns", "A PMU metric times its weight. Divide by fleetprof_workload_pmu_weight."),
            ("weight", "count", "The cycles, nanoseconds or calls over which the metric was measured."),
        ):
            family = CounterMetricFamily(f"fleetprof_workload_pmu_{name}", doc, labels=labels)
            for *values, total in ops.select(*labels, column).iter_rows():
                family.add_metric(values, total)
            yield family


def _as_ops(rows: pl.DataFrame, now: float) -> pl.DataFrame:
    """As `add_ops` takes them: sums stand for time and weights for calls. Ops rank by their real time."""
    keys = ["workload", *OP]
    # Amounts of data may be negative, which no counter can hold.
    rising = ~pl.col("metric_names").str.ends_with("_datas")
    named = rows.lazy().filter(KERNEL).with_columns(op_type=OP_TYPE_OR_NAME.str.head(_LONGEST_LABEL))
    times = named.group_by(keys).agg(weight=pl.col("total_ns").cast(pl.Float64).sum())
    nothing = pl.lit(None, pl.Int64)
    return (
        metric_sums(named, keys)
        .filter(rising)
        .join(times, keys)
        .select(
            "workload",
            pl.col("metric_names").alias("metric"),
            *OP,
            count="metric_weights",
            total_ns="metric_sums",
            min_ns=nothing,
            max_ns=nothing,
            weight="weight",
            seen=float(now),
            extremes=False,
        )
        .collect()
    )
