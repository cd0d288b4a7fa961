"""Reads msMemScope's dumps: each allocation, release and access of some processes."""

import re
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from fleetprof.errors import BadInputError
from fleetprof.records.framing import Recording
from fleetprof.records.kinds import LATEST_TIME_NS, MEMORY_EVENT, MEMORY_SAMPLE
from fleetprof.records.memory_rows import POOL, PYTORCH
from fleetprof.records.rules import split_faulty
from fleetprof.sources.context import Context, RowProblems
from fleetprof.sources.csv_cells import cell_cause, filled_texts
from fleetprof.sources.csv_header import text_layout
from fleetprof.sources.csv_numbers import plain_number
from fleetprof.sources.memory_tables import MemoryTables, own_recordings, sound
from fleetprof.sources.text_pieces import read_head

VERSION = 1

_COLUMNS: dict[str, tuple[str, ...]] = {
    "event": ("Event",),
    "type": ("Event Type",),
    "name": ("Name",),
    "time": ("Timestamp(ns)", "Timestamp(us)"),
    "process": ("Process Id",),
    "thread": ("Thread Id",),
    "place": ("Device Id",),
    "pointer": ("Ptr",),
    "attributes": ("Attr",),
}
_EVENT, _TYPE = pl.col("event"), pl.col("type")
_OP = (
    pl.when(_EVENT.is_in(["MALLOC", "FREE"]))
    .then(_EVENT.str.to_lowercase())
    .when(_EVENT == "ACCESS")
    .then(pl.when(_TYPE == "WRITE").then(pl.lit("store")).otherwise(pl.lit("load")))
)
# Older dumps hold microseconds under the same header. As nanoseconds, these would lie in 1970.
_LATEST_MICROSECONDS = LATEST_TIME_NS // 1000
# Its blocks lie inside PyTorch's, so only its totals are taken.
_NESTED_POOL = "ATB"


def holds_dump(path: Path) -> bool:
    return re.search(r"(?im)^(?=.*event.?type).*\bptr\b", read_head(path)) is not None


def read_memory_scope(files: Sequence[Path], context: Context) -> list[Recording]:
    (path,) = files
    layout = text_layout(path, _COLUMNS, list(_COLUMNS), "an msMemScope dump", ())
    with RowProblems(path, context) as problems:
        cells = filled_texts(path, layout, problems, context.advance)
        rows = _placed(_memory_rows(cells, layout.decimal_mark, problems))
        if elsewhere := rows["device"].null_count():
            context.note(
                path, f"{elsewhere:,} of its events are on the host or on no device, and are left out"
            )
        rows = sound(rows.drop_nulls("device"), MEMORY_EVENT, problems)
        processes = [_tables(own, problems) for own in rows.partition_by("process")]
    if not processes:
        raise BadInputError("the dump has no usable event about a device's memory")
    format = f"memscope:{VERSION}"
    return [each for memory in processes for each in own_recordings(memory, format, path, context)]


def _attribute(name: str) -> pl.Expr:
    return pl.col("attributes").str.extract(rf"[{{,]\s*{name}:\s*([^,}}]+)")


def _memory_rows(cells: pl.DataFrame, mark: str, problems: RowProblems) -> pl.DataFrame:
    def whole(column: str, dtype: type[pl.DataType] = pl.Int64) -> pl.Expr:
        digits = plain_number(pl.col(column), mark, whole=True).str.extract(r"^(\d+)(?:\.0+)?$")
        return digits.cast(dtype, strict=False)

    time, pointer = whole("time"), pl.col("pointer")
    hexadecimal = pointer.str.extract(r"(?i)^0x([0-9a-f]+)$").str.to_integer(
        base=16, dtype=pl.UInt64, strict=False
    )
    rows = cells.with_columns(
        pl.col("event", "type").str.to_uppercase(),
        time_ns=pl.when(time < _LATEST_MICROSECONDS).then(time * 1000).otherwise(time),
        address=pl.coalesce(hexadecimal, whole("pointer", pl.UInt64)),
        device=whole("place"),
        # Older dumps give a free a negative size.
        size=_attribute("size").cast(pl.Int64, strict=False).abs(),
        allocated_bytes=_attribute("used").cast(pl.Int64, strict=False),
        reserved_bytes=_attribute("total").cast(pl.Int64, strict=False),
    ).sort("time_ns", maintain_order=True)
    running = pl.when(_EVENT == "OP_LAUNCH").then(
        pl.when(_TYPE.str.ends_with("START")).then("name").otherwise(pl.lit(""))
    )
    rows = rows.with_columns(
        op=_OP,
        owner=pl.coalesce(
            _attribute("owner"),
            running.forward_fill().over("process", "thread").replace("", None),
            "module " + _attribute("MID"),
        ),
        # Only a process that was traced from its start, and throughout, has reported every block.
        midway=(~(_TYPE == "ACL INIT").any() | (_TYPE == "START_TRACE").any()).over("process"),
    ).drop_nulls("op")
    unplaced = pl.col("device").is_null() & ~pl.col("place").str.contains(r"(?i)^(host|cpu)$")
    causes = pl.coalesce(
        pl.when(pl.col(name).is_null()).then(
            cell_cause(_COLUMNS[cell][0], pl.col(cell).fill_null(""), demand)
        )
        for name, cell, demand in (
            ("time_ns", "time", "a whole number"),
            ("address", "pointer", "an address"),
        )
    )
    problems.add(rows.with_columns(cause=causes).drop_nulls("cause"))
    faults = {
        "`Attr` has no size": (pl.col("op") == "malloc") & pl.col("size").is_null(),
        "`Device Id` must be a number, `host` or `N/A`": unplaced,
    }
    good, faulty = split_faulty(rows.drop_nulls(["time_ns", "address"]), faults)
    problems.add(faulty)
    return good


def _placed(rows: pl.DataFrame) -> pl.DataFrame:
    """Older dumps give a free no device, so it takes that of its malloc."""
    device = pl.when(pl.col("place").is_not_null()).then(pl.col("device").fill_null(-1))
    return rows.with_columns(
        device=device.forward_fill().over("process", "type", "address").replace(-1, None)
    )


def _tables(rows: pl.DataFrame, problems: RowProblems) -> MemoryTables:
    """Pools cut their blocks from the driver's, so they count as usage only where those are not reported."""
    from_driver, is_access = _TYPE == "HAL", _EVENT == "ACCESS"
    pool = pl.when(from_driver.any().over("device")).then(pl.lit(POOL)).otherwise(pl.lit(PYTORCH))
    # A pool's totals show whether it held blocks before its first event.
    own_bytes = pl.when(_EVENT == "MALLOC").then("size").otherwise(-pl.col("size"))
    held_before = pl.struct("device", "type").is_first_distinct() & (pl.col("allocated_bytes") > own_bytes)
    rows = rows.with_columns(pl.col("midway") | held_before.any().over("device"))
    events = rows.filter(is_access | _TYPE.ne_missing(_NESTED_POOL))
    totals = rows.filter(~from_driver, ~is_access).drop_nulls("allocated_bytes").with_columns(component=_TYPE)
    return MemoryTables(
        [events.with_columns(origin=pl.when(from_driver).then(_TYPE).otherwise(pool))],
        [sound(totals, MEMORY_SAMPLE, problems)],
    )
