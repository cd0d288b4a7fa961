"""Each device's memory gauges, kept inside a budget of series."""

import polars as pl

from fleetprof.engine.memory.sums import merge_usage
from fleetprof.records.memory_rows import USAGE_COLUMNS
from fleetprof.views.memory_rules import BY_PREFERENCE

# Column, name, help. A value that was not measured is null, and has no series.
MEMORY_GAUGES = [
    ("allocated_last_bytes", "memory_allocated_bytes", "Bytes in use. Components overlap: never add them."),
    ("allocated_max_bytes", "memory_peak_bytes", "The most bytes in use during the latest session."),
    ("reserved_last_bytes", "memory_reserved_bytes", "Bytes taken from the device."),
    ("capacity_bytes", "memory_capacity_bytes", "Bytes that the device has."),
]
_COMPONENTS_A_DEVICE = 8
_SERIES = pl.sum_horizontal(pl.col(column).is_not_null() for column, _, _ in MEMORY_GAUGES)


def count_series(rows: pl.DataFrame) -> int:
    return int(rows.select(_SERIES.sum()).item())


def add_memory(old: pl.DataFrame, new: pl.DataFrame, device: tuple[str, ...], budget: int) -> pl.DataFrame:
    """Each device's latest session. Every device gets its best component before any gets its second."""
    both = pl.concat([old, new])
    if both.is_empty():
        return old
    latest = pl.col("source").sort_by("seen", "end_ns").last().over(device)
    rows = both.filter(pl.col("source") == latest).with_columns(pl.max("seen").over(device))
    ranked = merge_usage(rows.lazy(), [*device, "source", "seen"]).sort(BY_PREFERENCE)
    return (
        ranked.with_columns(place=pl.int_range(pl.len()).over(device))
        .sort("place", *device)
        .filter(pl.col("place") < _COMPONENTS_A_DEVICE, _SERIES.cum_sum() <= budget)
        .select(old.columns)
        .collect()
    )


def memory_rows(rows: pl.LazyFrame, device: tuple[str, ...], now: float) -> pl.DataFrame:
    return rows.select(*device, "source", *USAGE_COLUMNS, seen=pl.lit(now, pl.Float64)).collect()
