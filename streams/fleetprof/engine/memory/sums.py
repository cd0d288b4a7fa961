"""How rows about memory merge."""

from collections.abc import Sequence

import polars as pl

from fleetprof.records.memory_rows import LEDGER_COUNTS, MEASURES

LEDGER_SUMS = (pl.sum(*LEDGER_COUNTS),)
BUFFER_SUMS = (pl.sum("count", "attempted_records", "dropped_records"), pl.max("needed_bytes"))
_AGE = ("end_ns", "sequence")


def merge_usage(rows: pl.LazyFrame, keys: Sequence[str]) -> pl.LazyFrame:
    """One row for each component and value of the keys. Components overlap, so they are never added."""
    return (
        rows.sort(_AGE)
        .group_by(*keys, "component")
        .agg(
            *(pl.min(f"{measure}_min_bytes") for measure in MEASURES),
            *(pl.max(f"{measure}_max_bytes") for measure in MEASURES),
            *(pl.col(f"{measure}_last_bytes").last(ignore_nulls=True) for measure in MEASURES),
            pl.max("capacity_bytes"),
            pl.last(*_AGE),
            pl.col("incomplete").any(),
        )
    )


def latest_snapshots(rows: pl.LazyFrame, *keys: str) -> pl.LazyFrame:
    """The rows of each source's newest snapshot."""
    for age in _AGE:
        rows = rows.filter(pl.col(age) == pl.max(age).over("source", *keys))
    return rows
