"""Turns the `[memory]` events of a Kineto trace into memory records."""

import polars as pl

from fleetprof.records.columns import Records
from fleetprof.records.kinds import MEMORY_EVENT, MEMORY_SAMPLE, SOURCE_FIELDS
from fleetprof.records.memory_rows import FIRST_ASSIGNED_ADDRESS, PYTORCH
from fleetprof.records.rules import field_faults, record_faults, split_faulty
from fleetprof.sources.context import RowProblems

_LARGEST_BLOCK = 2**44

_CHANGE = pl.col("change")


def sound_memory(events: pl.DataFrame, problems: RowProblems, unit: str) -> pl.DataFrame:
    faults = {
        "`Bytes` is missing, or is no block's size": ~_CHANGE.is_between(
            -_LARGEST_BLOCK, _LARGEST_BLOCK
        ).fill_null(False),
        **field_faults(spec for spec in SOURCE_FIELDS if spec.name in events),
        **record_faults(MEMORY_SAMPLE, events.columns),
    }
    good, faulty = split_faulty(events, faults)
    problems.add(faulty, unit)
    return good.filter(_CHANGE != 0)


def memory_records(events: pl.DataFrame) -> Records:
    """The records of one device."""
    events = events.sort("time_ns", maintain_order=True).with_columns(size=_CHANGE.abs())
    if events["address"].has_nulls():
        events = _with_addresses(events)
    # A block whose first event is its release was taken before the trace began. That is no illegal free.
    earlier = events.filter(pl.col("address").is_first_distinct() & (_CHANGE < 0)).select(
        "address", "size", time_ns=pl.lit(events["time_ns"][0], pl.Int64), change="size"
    )
    rows = pl.concat([earlier, events], how="diagonal").with_row_index("order")
    op = pl.when(_CHANGE > 0).then(pl.lit("malloc")).otherwise(pl.lit("free"))
    samples = rows.filter(pl.col("allocated_bytes").is_not_null() | pl.col("reserved_bytes").is_not_null())
    tables = {
        MEMORY_EVENT.name: rows.with_columns(op=op, origin=pl.lit(PYTORCH), midway=True),
        MEMORY_SAMPLE.name: samples.with_columns(component=pl.lit(PYTORCH)),
    }
    return Records.of(None, **tables)


def _with_addresses(events: pl.DataFrame) -> pl.DataFrame:
    """Traces of 2021 have sizes only. Each size gets a stack of blocks, which keeps the sums right."""
    step = _CHANGE.sign()
    slot = step.cum_sum() - step.clip(0, 1)
    events = events.with_columns(slot=(slot - slot.min()).over("size"))
    room = pl.col("size").cast(pl.Int128) * pl.col("blocks")
    stacks = events.group_by("size").agg(blocks=pl.max("slot") + 1).sort("size")
    stacks = stacks.select("size", first=room.cum_sum() - room + FIRST_ASSIGNED_ADDRESS)
    address = pl.col("first") + pl.col("size").cast(pl.Int128) * pl.col("slot")
    events = events.join(stacks, "size", maintain_order="left")
    return events.with_columns(address=address.cast(pl.UInt64, wrap_numerical=True)).drop("slot", "first")
