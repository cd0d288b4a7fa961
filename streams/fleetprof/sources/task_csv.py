"""Reads msprof's op_summary and the frameworks' kernel_details."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from fleetprof.errors import BadInputError
from fleetprof.records.columns import distinct_rows
from fleetprof.records.framing import Recording
from fleetprof.records.kinds import LATEST_TIME_NS, NA
from fleetprof.sources.context import Context, RowProblems
from fleetprof.sources.csv_cells import Layout, cell_cause, read_cells
from fleetprof.sources.csv_header import find_layout, is_op_summary
from fleetprof.sources.csv_numbers import SCIENTIFIC, thousandths
from fleetprof.sources.executions import DESCRIPTION_FIELDS, Executions, optional_id, sound_rows, tidied
from fleetprof.sources.identity import to_recordings
from fleetprof.sources.metadata import facts_around

VERSION = 1

_FIFTEEN_DIGITS = r"^\s*\d{15}0\s*$"
# Fewer start times than this may all end in 0 by chance.
_ROWS_BEYOND_CHANCE = 6


def read_task_csv(files: Sequence[Path], context: Context) -> list[Recording]:
    """Reads one table, which may be cut into several files that each have the header."""
    layouts = _layouts(files, context)
    executions = _joined([part for path in layouts for part in _read_file(path, layouts[path], context)])
    if executions.rounded_starts:
        context.note(
            files[0],
            "a spreadsheet rounded the start times. Durations hold, but busy time, wait times and when each "
            "task ran cannot be known: use the file as the profiler wrote it",
        )
    name = "op_summary" if is_op_summary(next(iter(layouts.values()))) else "kernel_details"
    return to_recordings(executions, facts_around(files[0], context), f"{name}:{VERSION}", files[0], context)


def _layouts(files: Sequence[Path], context: Context) -> dict[Path, Layout]:
    """A slice that cannot be read is left out, unless none can."""
    layouts: dict[Path, Layout] = {}
    refused: dict[Path, BadInputError] = {}
    for path in files:
        try:
            layout = find_layout(path, context.with_pmu)
            if layout.header != next(iter(layouts.values()), layout).header:
                raise BadInputError("its header differs from that of the table's first slice")
            layouts[path] = layout
        except BadInputError as error:
            refused[path] = error
    if not layouts:
        raise refused[files[0]]
    for path, cause in refused.items():
        context.reject(path, str(cause))
    return layouts


def _read_file(path: Path, layout: Layout, context: Context) -> Iterator[Executions]:
    with RowProblems(path, context) as problems:
        for cells in read_cells(path, layout, problems, context.advance):
            part = _executions(cells, layout, problems)
            if part.rows.height:
                yield part


def _executions(cells: pl.DataFrame, layout: Layout, problems: RowProblems) -> Executions:
    rows = _with_spans(cells, layout, problems)
    rows = rows.with_columns(pl.col(name).cast(pl.Int64) for name in layout.whole_numbers)
    rows = rows.with_columns(optional_id(name) for name in ("model_id", "context") if name in rows)
    described = [name for name in DESCRIPTION_FIELDS if name in rows]
    # Few descriptions are distinct, so only those are tidied and checked.
    descriptions, numbers = distinct_rows(rows.select(described))
    descriptions = tidied(
        descriptions if "op_type" in rows else descriptions.with_columns(op_type=pl.lit(NA))
    )
    rounded = _are_rounded(rows)
    rows = rows.drop(*described, "start", "duration").with_columns(shared=numbers)
    rows = sound_rows(rows, descriptions, problems).drop("number")
    return Executions(rows, descriptions, list(layout.measures), rounded)


def _with_spans(cells: pl.DataFrame, layout: Layout, problems: RowProblems) -> pl.DataFrame:
    """Adds `start_ns` and `end_ns`, and leaves out the rows that are empty or lack a time."""
    times = {name: thousandths(cells[name], layout.decimal_mark) for name in ("start", "duration")}
    # Clipped, a sum cannot overflow, and a time out of range stays so.
    start, duration = (time.clip(-LATEST_TIME_NS - 1, LATEST_TIME_NS + 1) for time in times.values())
    rows = cells.with_columns(start_ns=start, end_ns=start + duration)
    if not rows["end_ns"].has_nulls():
        return rows
    of_start, of_duration = (
        cell_cause(layout.header[layout.texts[name]], pl.col(name), "a plain number of microseconds")
        for name in times
    )
    filled = pl.any_horizontal(pl.col(name).str.strip_chars() != "" for name in layout.texts)
    faulty = rows.filter(pl.col("end_ns").is_null() & filled)
    cause = pl.when(pl.col("start_ns").is_null()).then(of_start).otherwise(of_duration)
    problems.add(faulty.with_columns(cause=cause))
    return rows.drop_nulls("end_ns")


def _are_rounded(rows: pl.DataFrame) -> bool:
    starts = rows["start"].filter(rows["start_ns"] % 10_000 == 0)
    if starts.str.contains(SCIENTIFIC).any():
        return True
    return len(starts) == rows.height >= _ROWS_BEYOND_CHANCE and starts.str.contains(_FIFTEEN_DIGITS).all()


def _joined(parts: list[Executions]) -> Executions:
    if not parts:
        raise BadInputError("the table has no usable row")
    descriptions, numbers = distinct_rows(pl.concat(part.descriptions for part in parts))
    tables, offset = [], 0
    for part in parts:
        tables.append(part.rows.with_columns(shared=numbers.gather(part.rows["shared"] + offset)))
        offset += part.descriptions.height
    # Polars would otherwise copy the whole table at each step that mixes its chunks with a new column.
    rows = _with_communication(pl.concat(tables, rechunk=True), descriptions)
    return Executions(rows, descriptions, parts[0].metrics, any(part.rounded_starts for part in parts))


def _with_communication(rows: pl.DataFrame, descriptions: pl.DataFrame) -> pl.DataFrame:
    """Marks the rows that span a communication op, and gives them its fields."""
    name, task_type = pl.col("op_name"), pl.col("task_type")
    collective = (task_type == "COMMUNICATION") | name.str.starts_with("hcom_")
    # An AivKernel is the kernel inside an op that has a row of its own.
    marked = descriptions.select(collective & ~name.str.ends_with("AivKernel")).to_series()[rows["shared"]]
    if "task" in rows:
        marked &= rows["task"].is_null()
    rows = rows.with_columns(communication=marked)
    own = rows.select(pl.when("communication").then("shared")).to_series()
    fields = [field for field in ("op_name", "op_type", "model_id") if field in descriptions]
    return rows.with_columns(descriptions[field].gather(own) for field in fields)
