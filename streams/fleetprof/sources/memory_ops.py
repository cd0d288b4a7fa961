"""Turns a table of ops' allocations, which has times and sizes but no addresses, into memory records."""

import polars as pl

from fleetprof.records.kinds import LATEST_TIME_NS, MEMORY_EVENT
from fleetprof.records.memory_rows import FIRST_ASSIGNED_ADDRESS, PYTORCH
from fleetprof.records.rules import split_faulty
from fleetprof.sources.context import RowProblems
from fleetprof.sources.memory_tables import sound

EARLIER = "(allocated before the capture)"
GRAPH_ENGINE = "GE"

_ALLOCATOR = ("device", "origin")
_TAKEN, _RELEASED = pl.col("time_ns"), pl.col("release_ns")


def origin_of(is_graph_engine: pl.Expr) -> pl.Expr:
    """PyTorch's table lists the graph engine's blocks among its own, each with its own allocator's totals."""
    return pl.when(is_graph_engine).then(pl.lit(GRAPH_ENGINE)).otherwise(pl.lit(PYTORCH))


def sound_allocations(rows: pl.DataFrame, problems: RowProblems, unit: str = "line") -> pl.DataFrame:
    """Rows have `owner`, `origin`, `size`, `time_ns`, `release_ns`, and the allocator's totals at the former.

    One with a release alone is of an earlier block, which the totals account for.
    """
    rows = sound(rows.filter(_TAKEN.is_not_null() | _RELEASED.is_null()), MEMORY_EVENT, problems, unit)
    faults = {
        "`size` is missing": pl.col("size").is_null(),
        "the release is not between the allocation and the year 2100": ~_RELEASED.is_between(
            _TAKEN, LATEST_TIME_NS
        ),
    }
    good, faulty = split_faulty(rows, faults)
    problems.add(faulty, unit)
    return good


def allocation_events(allocations: pl.DataFrame) -> pl.DataFrame:
    # Among events of one time, frees come first, unless it is the time of their own malloc.
    blocks = allocations.with_row_index("block")
    mallocs = blocks.with_columns(op=pl.lit("malloc"), turn=1)
    frees = blocks.drop_nulls("release_ns").with_columns(
        op=pl.lit("free"), turn=pl.when(_RELEASED > _TAKEN).then(0).otherwise(2), time_ns=_RELEASED
    )
    events = pl.concat([mallocs, frees]).sort("time_ns", "turn", "block").with_row_index("place")
    events = pl.concat([*_earlier_blocks(events, blocks.height), events], how="diagonal_relaxed")
    address = pl.col("block").cast(pl.UInt64) + FIRST_ASSIGNED_ADDRESS
    return events.sort("place", maintain_order=True).select(
        "device", "time_ns", "op", "size", "origin", "owner", address=address, midway=True
    )


def _earlier_blocks(events: pl.DataFrame, first_block: int) -> list[pl.DataFrame]:
    """Mallocs and frees for the bytes that an allocator's totals show and the table does not list.

    They were taken before profiling began, so they can only fall. Each fall is one block's free.
    """
    is_malloc, level = pl.col("op") == "malloc", pl.col("level")
    listed = pl.when(is_malloc).then("size").otherwise(-pl.col("size")).cum_sum().over(_ALLOCATOR)
    levels = (
        events.with_columns(level=pl.col("allocated_bytes") - listed, began_ns=_TAKEN.min().over("device"))
        .filter(is_malloc, level.is_not_null())
        .with_columns(level.clip(0).cum_min().over(_ALLOCATOR))
    )
    blocks = (
        levels.select(
            *_ALLOCATOR,
            "began_ns",
            pl.col("time_ns", "place").shift(-1).over(_ALLOCATOR),
            size=level - level.shift(-1, fill_value=0).over(_ALLOCATOR),
            owner=pl.lit(EARLIER),
        )
        .filter(pl.col("size") > 0)
        .with_row_index("block", first_block)
    )
    return [
        blocks.with_columns(op=pl.lit("malloc"), time_ns="began_ns", place=0).reverse(),
        blocks.drop_nulls("place").with_columns(op=pl.lit("free")),
    ]


def allocation_samples(allocations: pl.DataFrame) -> pl.DataFrame:
    """The allocators' totals at each allocation and release, for a capture with no other record of them."""
    component = pl.col("origin").replace(PYTORCH, "PTA").alias("component")
    at_release = allocations.drop_nulls(["release_ns", "release_allocated_bytes"]).with_columns(
        time_ns=_RELEASED, allocated_bytes="release_allocated_bytes", reserved_bytes="release_reserved_bytes"
    )
    rows = pl.concat([allocations.drop_nulls("allocated_bytes"), at_release])
    return rows.select("device", "time_ns", component, "allocated_bytes", "reserved_bytes")
