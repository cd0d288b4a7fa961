"""One row an execution, as msprof's op_summary."""

from itertools import accumulate

import numpy as np
import polars as pl

from fleetprof.engine.arrays import Array, as_columns
from fleetprof.errors import FleetprofError
from fleetprof.records.kinds import NA, NO_ID
from fleetprof.views.cells import device_columns, fixed, readable_time, repeated_text, thousandths
from fleetprof.views.rules import IN_SUMMARY
from fleetprof.views.sessions import ROUNDED_NOTE, sources_with_rounded_times
from fleetprof.views.view import DEVICE, Selection, View

_MOST_LAYOUTS = 64
_IS_COMMUNICATION_OP = pl.col("task").is_null()
_TENSORS = {
    f"{side.capitalize()} {header}": f"{side}_{part}"
    for side in ("input", "output")
    for header, part in (("Shapes", "shapes"), ("Data Types", "dtypes"), ("Formats", "formats"))
}


def op_summary(selection: Selection, quantiles: bool) -> View:
    rows = selection.by_device("task").filter(IN_SUMMARY | _IS_COMMUNICATION_OP).collect()
    if rows.is_empty() and _has_any(selection, "op") and not _has_any(selection, "task"):
        raise FleetprofError(
            "the store has no per-task rows for this: fill it with --task-rows, or report on the capture"
        )
    if not _is_sorted(rows):
        rows = rows.sort(*DEVICE, "start_ns", "end_ns", "stream", "task", "context")
    metrics = _metric_columns(rows)
    rounded = sources_with_rounded_times(selection)
    same_device = pl.all_horizontal(pl.col(name) == pl.col(name).shift() for name in DEVICE)
    wait = pl.when(same_device).then(pl.col("start_ns") - pl.col("end_ns").shift()).otherwise(0).clip(0)
    keyed = pl.col("stream") != NO_ID
    changed = rows.select(
        pl.when(keyed).then(pl.col("stream", "task")),
        pl.when(pl.col("context") != NO_ID).then("context"),
        pl.col("task_type").replace("HCCL", "COMMUNICATION"),
        pl.col("block_num").fill_null(0),
        duration_ns=pl.col("end_ns") - pl.col("start_ns"),
        wait_ns=pl.when(~pl.col("source").is_in(rounded)).then(wait),
    )
    data = _with_columns(rows.drop("source", "metrics", "values"), [*changed, *metrics])
    table = device_columns(data, "Device") | {
        "Start (us)": fixed(pl.col("start_ns") - pl.col("start_ns").min().over(DEVICE)),
        "Op name": pl.col("op_name"),
        "Op type": pl.col("op_type"),
        "Core type": pl.col("task_type"),
        "Duration": readable_time("duration_ns"),
        "Wait": readable_time("wait_ns"),
        "Shapes": pl.col("input_shapes"),
    }
    csv = (
        device_columns(data)
        | _task_cells(data)
        | {metric.name: _metric_cell(metric.name) for metric in metrics}
    )
    return View("Op summary", data, csv, table, [ROUNDED_NOTE] if rounded else [])


def _with_columns(rows: pl.DataFrame, columns: list[pl.Series]) -> pl.DataFrame:
    """Polars copies the whole table unless a new column is cut into chunks at the same rows."""
    lengths = rows["start_ns"].chunk_lengths()
    cuts = list(zip(accumulate(lengths, initial=0), lengths, strict=False))
    return rows.with_columns(
        pl.concat([column.slice(*cut) for cut in cuts], rechunk=False)
        for column in map(pl.Series.rechunk, columns)
    )


def _has_any(selection: Selection, kind: str) -> bool:
    return not selection.scan(kind).head(1).collect().is_empty()


def _is_sorted(rows: pl.DataFrame) -> bool:
    one_source = rows["source"].min() == rows["source"].max()
    return one_source and bool(rows.select((pl.col("start_ns").diff() > 0).all()).item())


def _metric_columns(rows: pl.DataFrame) -> list[pl.Series]:
    """A column for each PMU metric that any row has, in the order of first appearance."""
    layouts = rows["metrics"].drop_nulls().unique(maintain_order=True).to_list()
    if len(layouts) > _MOST_LAYOUTS:
        raise FleetprofError(
            f"these rows have over {_MOST_LAYOUTS} sets of PMU metrics: select fewer sessions"
        )
    columns: dict[str, Array] = {}
    for layout in layouts:
        names, own = layout.split(","), (rows["metrics"] == layout).fill_null(False)
        places = own.arg_true().to_numpy().astype(np.intp)
        values = as_columns(rows["values"].filter(own), len(names))
        for name, column in zip(names, values, strict=True):
            if len(places) == rows.height:
                columns[name] = column
                continue
            if name not in columns:
                columns[name] = np.full(rows.height, np.nan)
            columns[name][places] = column
    taken = {*rows.columns, "duration_ns", "wait_ns", *_task_cells(rows.clear()), "Host", "Device_id"}
    return [
        pl.Series(f"pmu_{name}" if name in taken else name, column, nan_to_null=True)
        for name, column in columns.items()
    ]


def _task_cells(rows: pl.DataFrame) -> dict[str, pl.Expr]:
    def text(column: str) -> pl.Expr:
        return repeated_text(rows[column])

    def tensors(column: str) -> pl.Expr:
        if not column.endswith("shapes"):
            return text(column)
        # msprof keeps a pair of quotes inside the cell.
        return pl.when(pl.col(column) != NA).then(pl.format('"{}"', pl.col(column).str.strip_chars('"')))

    return {
        "Model ID": pl.col("model_id"),
        "Task ID": pl.col("task"),
        "Stream ID": pl.col("stream"),
        "Op Name": text("op_name"),
        "OP Type": text("op_type"),
        "OP State": text("op_state"),
        "Task Type": text("task_type"),
        # The tab keeps a spreadsheet from rounding the number.
        "Task Start Time(us)": fixed(pl.when(pl.col("start_ns") > 0).then("start_ns")).cast(pl.String) + "\t",
        "Task Duration(us)": fixed(pl.col("duration_ns")),
        "Task Wait Time(us)": fixed(pl.col("wait_ns")),
        "Block Num": pl.col("block_num"),
        "Mix Block Num": pl.col("mix_block_num"),
        "HF32 Eligible": text("hf32"),
        **{header: tensors(column) for header, column in _TENSORS.items()},
        "Context ID": pl.col("context"),
    }


def _metric_cell(name: str) -> pl.Expr:
    value = pl.selectors.by_name(name).as_expr()
    if name.endswith("total_cycles"):
        return value.round().cast(pl.Int64, strict=False)
    if name == "cube_utilization(%)":
        return fixed(thousandths(value))
    return value.round(3, mode="half_away_from_zero")
