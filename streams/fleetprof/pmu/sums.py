"""Adds up `pmu` result rows."""

from collections.abc import Sequence

import polars as pl

from fleetprof.records.pmu_rows import METRIC_LISTS
from fleetprof.records.results import SIGNATURE

MAX_SIGNATURES = 32_768

_DETAIL = [name for name in SIGNATURE if name not in ("op_type", "task_type")]


def metric_sums(rows: pl.LazyFrame, keys: Sequence[str]) -> pl.LazyFrame:
    """One row for each value of the keys and metric, in which the three lists are single values."""
    return (
        rows.select(*keys, *METRIC_LISTS)
        .explode(*METRIC_LISTS)
        .drop_nulls("metric_names")
        .group_by(*keys, "metric_names")
        .agg(pl.sum("metric_sums", "metric_weights"))
    )


def grouped(rows: pl.LazyFrame, keys: Sequence[str]) -> tuple[pl.LazyFrame, pl.LazyFrame]:
    """Each `group` with its keys, count and time; and its `metric_sums`."""
    rows = rows.with_columns(group=pl.struct(keys).hash() if keys else pl.lit(0))
    totals = rows.group_by("group").agg(*map(pl.first, keys), pl.sum("count", "total_ns"))
    return totals, metric_sums(rows, ["group"])


def add_up(rows: pl.LazyFrame, keys: Sequence[str]) -> pl.LazyFrame:
    totals, sums = grouped(rows, keys)
    lists = sums.sort("metric_names").group_by("group").agg(*METRIC_LISTS)
    return totals.join(lists, "group", "left").drop("group")


def fold_signatures(rows: pl.DataFrame, keys: Sequence[str], most: int = MAX_SIGNATURES) -> pl.DataFrame:
    """Past the cap for a session's window, the cheapest signatures fold into their op type."""
    if rows.height <= most:
        return rows
    window = [name for name in keys if name not in SIGNATURE]
    kept = pl.col("total_ns").rank("ordinal", descending=True).over(window) <= most
    return add_up(rows.lazy().with_columns(pl.when(kept).then(pl.col(_DETAIL))), keys).collect()
