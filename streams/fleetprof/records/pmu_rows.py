"""The columns of a `pmu` result row, beside its origin, window and signature."""

from typing import Any

import polars as pl

# Item for item. A metric's value is its sum over its weight, and one that was not measured is not listed.
METRIC_LISTS: dict[str, Any] = {
    "metric_names": pl.List(pl.String),
    "metric_sums": pl.List(pl.Float64),
    "metric_weights": pl.List(pl.Float64),
}
# `count` and `total_ns` are of the executions that had sound counters.
PMU_COLUMNS: dict[str, Any] = {"count": pl.Int64, "total_ns": pl.Int64, **METRIC_LISTS}
