"""Reads memory_record, operator_memory and npu_module_mem, as PyTorch, MindSpore and msprof write them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path

import polars as pl

from fleetprof.errors import BadInputError
from fleetprof.records.framing import Recording
from fleetprof.records.kinds import LATEST_TIME_NS, MEMORY_SAMPLE
from fleetprof.sources.context import Context, RowProblems
from fleetprof.sources.csv_cells import Layout, cell_cause, filled_texts
from fleetprof.sources.csv_header import text_layout
from fleetprof.sources.csv_numbers import SCIENTIFIC, column_mark, plain_number, thousandths
from fleetprof.sources.folders import slice_number, stamp, table_name
from fleetprof.sources.memory_ops import (
    GRAPH_ENGINE,
    allocation_events,
    allocation_samples,
    origin_of,
    sound_allocations,
)
from fleetprof.sources.memory_tables import MODULE_PREFIX, MemoryTables, own_recordings, sound
from fleetprof.sources.text_pieces import read_head

VERSION = 1

_UNITS = {"mb": 2**20, "kb": 2**10, "b": 1}


def _sized(title: str) -> tuple[str, ...]:
    return tuple(f"{title}({unit.upper()})" for unit in _UNITS)


_DEVICE = {"device": ("Device Type", "Device", "Device_id")}
_SAMPLE_COLUMNS = _DEVICE | {
    "component": ("Component",),
    "time_ns": ("Timestamp(us)",),
    "allocated_bytes": _sized("Total Allocated"),
    "reserved_bytes": _sized("Total Reserved"),
}
_OP_COLUMNS = _DEVICE | {
    "owner": ("Name",),
    "size": _sized("Size"),
    "time_ns": ("Allocation Time(us)",),
    "release_ns": ("Release Time(us)",),
    "duration_ns": ("Duration(us)",),
    "allocated_bytes": _sized("Allocation Total Allocated"),
    "reserved_bytes": _sized("Allocation Total Reserved"),
    "release_allocated_bytes": _sized("Release Total Allocated"),
    "release_reserved_bytes": _sized("Release Total Reserved"),
}
# With their units, which no op's name has.
_OP_TITLE = re.compile(r"allocation.?time[\W_]*.s\b", re.IGNORECASE)
_SAMPLE_TITLE = re.compile(r"total.?reserved[\W_]*[mk]?b\b", re.IGNORECASE)
_HOST = r"(?i)^(cpu|host)"


@dataclass
class _Table:
    name: str
    rows: pl.DataFrame
    rounded_times: bool


def holds_memory_table(path: Path) -> bool:
    head = read_head(path)
    return bool(_OP_TITLE.search(head) or _SAMPLE_TITLE.search(head))


def read_memory_csvs(files: Sequence[Path], context: Context) -> list[Recording]:
    return own_recordings(memory_in_csvs(files, context), f"memory_csv:{VERSION}", files[0], context)


def memory_in_csvs(files: Sequence[Path], context: Context) -> MemoryTables:
    """The files are one folder's. One that cannot be read is reported, unless it is alone."""
    tables = []
    # A table that was exported twice counts once.
    newest = {(table_name(path), slice_number(path)): path for path in sorted(files, key=stamp)}
    for path in sorted(newest.values()):
        try:
            tables.append(_read_table(path, context))
        except BadInputError as error:
            if len(newest) == 1:
                raise
            context.reject(path, str(error))
    memory = MemoryTables(rounded_times=any(table.rounded_times for table in tables))
    memory.samples = [table.rows for table in tables if table.name != "operator_memory"]
    if ops := [table for table in tables if table.name == "operator_memory"]:
        allocations = pl.concat(table.rows for table in ops)
        if not any(table.rounded_times for table in ops):
            memory.events.append(allocation_events(allocations))
        if not any(table.name == "memory_record" and table.rows.height for table in tables):
            memory.samples.append(allocation_samples(allocations))
    return memory


def _read_table(path: Path, context: Context) -> _Table:
    of_ops = bool(_OP_TITLE.search(read_head(path)))
    columns = _OP_COLUMNS if of_ops else _SAMPLE_COLUMNS
    required = ("owner", "size", "time_ns") if of_ops else ("component", "time_ns", "reserved_bytes")
    layout = text_layout(path, columns, (*required, "device"), "a memory table", required[1:])
    with RowProblems(path, context) as problems:
        cells = filled_texts(path, layout, problems, context.advance)
        if on_host := cells["device"].str.contains(_HOST).sum():
            context.note(path, f"{on_host:,} of its rows are about the host's memory, and are left out")
            cells = cells.filter(~pl.col("device").str.contains(_HOST).fill_null(False))
        rows = _parsed(cells, layout, columns, problems)
        if of_ops:
            name, rows = "operator_memory", sound_allocations(_as_allocations(rows, layout), problems)
        else:
            name = "memory_record" if "allocated_bytes" in layout.texts else "npu_module_mem"
            prefix = MODULE_PREFIX if name == "npu_module_mem" else ""
            rows = sound(rows.with_columns(component=prefix + pl.col("component")), MEMORY_SAMPLE, problems)
    if rounded := bool(cells["time_ns"].str.contains(SCIENTIFIC).any()):
        lost = "when they were reached" + (" and which ops held them" if of_ops else "")
        context.note(
            path,
            f"a spreadsheet rounded the times. Peaks hold, but {lost} cannot be known: use the file as the "
            "profiler wrote it",
        )
    return _Table(name, rows, rounded)


def _as_allocations(rows: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    if "release_ns" in layout.texts:
        return rows.with_columns(origin=origin_of(pl.col("owner").str.starts_with("cann::")))
    # msprof's own table has only the graph engine's blocks, and their durations.
    return rows.with_columns(
        origin=pl.lit(GRAPH_ENGINE), release_ns=pl.col("time_ns") + pl.col("duration_ns")
    )


def _parsed(
    cells: pl.DataFrame, layout: Layout, columns: dict[str, tuple[str, ...]], problems: RowProblems
) -> pl.DataFrame:
    """Bytes, nanoseconds and device numbers. A row with a cell that is none of these is reported."""
    values, causes = {}, []
    for name in columns.keys() - {"owner", "component"}:
        if name not in layout.texts:
            values[name] = pl.lit(None, pl.Int64)
            continue
        cell, title = pl.col(name), layout.header[layout.texts[name]]
        if name == "device":
            value, demand = (
                cell.str.extract(r"(?i)^(?:[a-z]+ ?: ?)?(\d+)(?:[.,]0+)?$"),
                "a device such as NPU:0",
            )
        elif name.endswith("_ns"):
            # Clipped, a sum cannot overflow, and a time out of range stays so.
            times = thousandths(cells[name], layout.decimal_mark).clip(
                -LATEST_TIME_NS - 1, LATEST_TIME_NS + 1
            )
            value, demand = pl.lit(times), "a plain number of microseconds"
        else:
            unit = next(size for unit, size in _UNITS.items() if re.search(rf"(?i){unit}\W*$", title))
            number = plain_number(cell, column_mark(cells[name], layout.decimal_mark))
            value, demand = (number.cast(pl.Float64, strict=False) * unit).round(), "a plain number"
        values[name] = value.cast(pl.Int64, strict=False)
        cause = pl.when(cell.is_not_null() & values[name].is_null()).then(cell_cause(title, cell, demand))
        causes.append((layout.texts[name], cause))
    rows = cells.with_columns(
        **values, cause=pl.coalesce(cause for _, cause in sorted(causes, key=itemgetter(0)))
    )
    problems.add(rows.drop_nulls("cause"))
    return rows.filter(pl.col("cause").is_null()).select("number", *columns)
