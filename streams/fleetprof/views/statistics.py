"""Durations added up by op type, by communication type and by signature."""

from collections.abc import Sequence

import polars as pl

from fleetprof.engine.duration_sums import merge_durations
from fleetprof.engine.merging import DURATION_SUMS
from fleetprof.engine.sketch import with_quantiles
from fleetprof.records.kinds import NA
from fleetprof.records.results import SIGNATURE
from fleetprof.views.cells import device_columns, microseconds, percent, readable_time, text, trimmed
from fleetprof.views.rules import COUNTED, KERNEL, OP_TYPE_OR_NAME, TYPED
from fleetprof.views.view import DEVICE, Selection, View

_QUANTILES = {"p50_ns": 0.5, "p95_ns": 0.95, "p99_ns": 0.99}
_MSPROF_FIGURES = {
    "Count": pl.col("count"),
    "Total Time(us)": microseconds("total_ns"),
    "Min Time(us)": microseconds("min_ns"),
    "Avg Time(us)": microseconds("avg_ns"),
    "Max Time(us)": microseconds("max_ns"),
    "Ratio(%)": trimmed(pl.col("ratio_percent")),
}
_READABLE_FIGURES = {
    "Count": pl.col("count"),
    "Total": readable_time("total_ns"),
    "Share": percent("ratio_percent"),
    **{
        name.capitalize() if name[0] != "p" else name: readable_time(f"{name}_ns")
        for name in ("avg", "p50", "p95", "p99", "max")
    },
}


def add_up(
    rows: pl.DataFrame | pl.LazyFrame, keys: Sequence[str], share_of: Sequence[str], quantiles: bool
) -> pl.DataFrame:
    """One row for each value of the keys, most time first, with its share of its group's time."""
    merged = (
        merge_durations(rows, keys) if quantiles else rows.lazy().group_by(keys).agg(DURATION_SUMS).collect()
    )
    total = pl.col("total_ns").cast(pl.Float64)
    return (
        with_figures(merged)
        .with_columns(ratio_percent=(total * 100 / total.sum().over(share_of)).fill_nan(0))
        .sort("total_ns", *keys, descending=[True, *[False] * len(keys)])
    )


def with_figures(merged: pl.DataFrame) -> pl.DataFrame:
    """Adds the average, and turns any sketches into quantiles."""
    if "sketch_buckets" in merged:
        merged = with_quantiles(merged, **_QUANTILES)
        merged = merged.drop("sketch_buckets", "sketch_counts").with_columns(pl.col(*_QUANTILES).round(1))
    return merged.with_columns(avg_ns=pl.col("total_ns").cast(pl.Float64) / pl.col("count"))


def op_statistic(selection: Selection, quantiles: bool) -> View:
    rows = selection.by_device("op").filter(COUNTED)
    groups = add_up(rows, [*DEVICE, "op_type", "task_type", "op_name"], DEVICE, quantiles)
    kernels = groups.filter(KERNEL)
    typed, untyped = kernels.filter(TYPED).drop("op_name"), kernels.filter(~TYPED)
    csv = device_columns(kernels) | {"OP Type": text("op_type"), "Core Type": text("task_type")}
    table = device_columns(kernels, "Device") | {"Op type": OP_TYPE_OR_NAME, "Core type": pl.col("task_type")}
    view = View("Op statistics", typed, csv | _MSPROF_FIGURES, table | _READABLE_FIGURES, table_data=kernels)
    if untyped.height:
        if typed.is_empty():
            view.table = {"Kernel" if name == "Op type" else name: cell for name, cell in view.table.items()}
            if (kernels["task_type"] == NA).all():
                del view.table["Core type"]
        view.notes.append(
            "Some kernels have no op types, as in a level-0 capture. The table and --view signatures list "
            "them by name; this view's CSV and JSON leave them out, as msprof does."
        )
    return view


def communication_statistic(selection: Selection, quantiles: bool) -> View:
    rows = selection.by_device("communication").with_columns(op_type=OP_TYPE_OR_NAME)
    data = add_up(rows, [*DEVICE, "op_type"], DEVICE, quantiles)
    csv = device_columns(data) | {"OP Type": text("op_type")} | _MSPROF_FIGURES
    table = device_columns(data, "Device") | {"Op type": pl.col("op_type")} | _READABLE_FIGURES
    return View("Communication statistics", data, csv, table)


def signatures(selection: Selection, quantiles: bool) -> View:
    data = add_up(selection.by_device("op").filter(COUNTED), [*DEVICE, *SIGNATURE], DEVICE, True).filter(
        KERNEL
    )
    headers = ("OP Type", "Core Type", "Op Name", "Input Shapes", "Input Data Types", "Input Formats")
    csv = device_columns(data) | {header: text(name) for header, name in zip(headers, SIGNATURE, strict=True)}
    csv |= _MSPROF_FIGURES | {f"{name[:3].upper()} Time(us)": microseconds(name) for name in _QUANTILES}
    described = {"Op": OP_TYPE_OR_NAME, "Shapes": pl.col("input_shapes"), "Types": pl.col("input_dtypes")}
    return View("Signatures", data, csv, device_columns(data, "Device") | described | _READABLE_FIGURES)


def top_ops(selection: Selection, most: int) -> View:
    """Each workload's costliest op types over all of its devices."""
    rows = selection.scan("op").filter(KERNEL).with_columns(op_type=OP_TYPE_OR_NAME)
    data = add_up(rows, ["workload", "op_type"], ["workload"], True)
    data = data.group_by("workload").head(most).sort("workload", "total_ns", descending=[False, True])
    names = {"Workload": text("workload"), "Op type": text("op_type")}
    return View("Top ops", data, names | _MSPROF_FIGURES, names | _READABLE_FIGURES)
