"""Adds up result rows: a window's partial rows for the store, or all of a device's for a view."""

import polars as pl

from fleetprof.engine.duration_sums import merge_durations
from fleetprof.engine.memory.sums import BUFFER_SUMS, LEDGER_SUMS, latest_snapshots, merge_usage
from fleetprof.engine.pmu_sums import merge_pmu
from fleetprof.records.results import ORIGIN, ROW_SCHEMAS, SIGNATURE

MAX_SIGNATURES = 32_768

DURATION_SUMS = (pl.sum("count"), pl.sum("total_ns"), pl.min("min_ns"), pl.max("max_ns"))
BUSY_SUMS = (pl.sum("busy_ns"), pl.min("start_ns"), pl.max("end_ns"), pl.col("incomplete").any())
_WINDOW = (*ORIGIN, "window_ns", "window_seconds")
_DETAIL = [name for name in SIGNATURE if name not in ("op_type", "task_type")]


def fold_signatures(rows: pl.DataFrame, most: int = MAX_SIGNATURES) -> pl.DataFrame:
    """Past the cap for a session's window, the cheapest signatures fold into their op type."""
    if rows.height <= most:
        return rows
    kept = pl.col("total_ns").rank("ordinal", descending=True).over("source", "window_ns") <= most
    rows = rows.with_columns(kept=kept)
    folded = rows.filter(~pl.col("kept")).with_columns(
        pl.lit(None, pl.String).alias(name) for name in _DETAIL
    )
    merged = merge_durations(folded, [*_WINDOW, *SIGNATURE])
    return pl.concat([rows.filter("kept").drop("kept"), merged], how="diagonal")


def merge_rows(kind: str, rows: pl.LazyFrame) -> pl.DataFrame:
    """The fewest rows of this kind that say the same."""
    match kind:
        case "op" | "communication":
            merged = fold_signatures(merge_durations(rows.collect(), [*_WINDOW, *SIGNATURE]))
        case "pmu":
            merged = merge_pmu(rows, [*_WINDOW, *SIGNATURE]).collect()
        case "memory":
            merged = merge_usage(rows, _WINDOW).collect()
        case "ledger":
            merged = rows.group_by(_WINDOW).agg(LEDGER_SUMS).collect()
        case "memory_holder":
            merged = latest_snapshots(rows, "moment").collect()
        case "memory_ranges":
            merged = latest_snapshots(rows).collect()
        case "record_buffer":
            merged = rows.group_by(*_WINDOW, "architecture").agg(BUFFER_SUMS).collect()
        case "busy":
            merged = rows.group_by(_WINDOW).agg(BUSY_SUMS).collect()
        case "tally":
            merged = rows.group_by(*_WINDOW, "record", "outcome", "reason").agg(pl.sum("count")).collect()
        case "session":
            merged = latest_sessions(rows).collect()
        case _:
            merged = rows.collect()
    return merged.select(ROW_SCHEMAS[kind].names())


def latest_sessions(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Each session's last row. An end wins whatever the clocks of the machines that wrote them."""
    ended = (pl.col("state") == "ended") & pl.col("reading").is_not_null()
    return rows.sort(ended, "changed_ns").unique("source", keep="last")
