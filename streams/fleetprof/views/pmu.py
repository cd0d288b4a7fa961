"""What the hardware counters say about each signature."""

import polars as pl

from fleetprof.pmu.bottlenecks import AI_CPU
from fleetprof.pmu.catalog import BLOCKS, CLOCK, CUBE_UTILIZATION, PIPES, PROFILER_CLOCK, UNITS
from fleetprof.pmu.profiles import CORE_METRICS, profiles
from fleetprof.records.results import SIGNATURE
from fleetprof.views.cells import device_columns, microseconds, percent, readable_time, text
from fleetprof.views.rules import KERNEL, OP_TYPE_OR_NAME
from fleetprof.views.view import DEVICE, Selection, View
from fleetprof.wording import plural

_KEYS = [*DEVICE, *SIGNATURE]
_SIGNATURE_HEADERS = ("OP Type", "Core Type", "Op Name", "Input Shapes", "Input Data Types", "Input Formats")
_FIGURES = {
    "Cycles per Call": "cycles_per_call",
    "Blocks": BLOCKS,
    "Effective Clock(MHz)": CLOCK,
    "Profiler Clock(MHz)": PROFILER_CLOCK,
    "Cube Utilization(%)": CUBE_UTILIZATION,
    **{f"pipe_{pipe}": f"pipe_{pipe}" for pipe in PIPES.values()},
    "L2 Hit Rate(%)": "l2_hit_percent",
    "Main Memory Read(GB/s)": "main_mem_read_bw",
    "Main Memory Write(GB/s)": "main_mem_write_bw",
}


def pmu(selection: Selection, quantiles: bool) -> View:
    measured = profiles(selection.by_device("pmu"), _KEYS).rename(
        {"count": "measured_count", "total_ns": "measured_ns"}
    )
    ops = selection.by_device("op").filter(KERNEL).group_by(_KEYS).agg(pl.sum("count", "total_ns")).collect()
    on_ai_cpu = pl.col("task_type") == "AI_CPU"
    data = (
        # Counters that came late may be in the store while their signature has been folded away.
        ops.join(measured.filter(KERNEL), _KEYS, "full", nulls_equal=True, coalesce=True)
        .with_columns(
            pl.col("measured_count", "measured_ns").fill_null(0),
            bottleneck=pl.when(on_ai_cpu).then(pl.lit(AI_CPU)).otherwise("bottleneck"),
            evidence=pl.when(on_ai_cpu).then(pl.lit("it runs on no AI core")).otherwise("evidence"),
        )
        .sort("total_ns", *_KEYS, descending=[True, *[False] * len(_KEYS)], nulls_last=True)
    )
    notes = []
    if bare := data.filter(pl.col("measured_count") == 0, ~on_ai_cpu).height:
        notes.append(f"No counters for {plural(bare, 'signature')}: `fleetprof sample` takes them.")
    if pipeless := data.filter(pl.col("measured_count") > 0, pl.col("bottleneck").is_null()).height:
        notes.append(f"No bottleneck for {plural(pipeless, 'signature')}: that takes a PipeUtilization pass.")
    return View("PMU profiles", data, _csv(data), _table(data), notes)


def _csv(data: pl.DataFrame) -> dict[str, pl.Expr]:
    def header(metric: str) -> str:
        unit = UNITS.get(metric.partition("_")[2])
        kilobytes = "(KB)" if metric.endswith("_datas") else ""
        return metric + {"bandwidth": "(GB/s)", "percent": "(%)"}.get(unit or "", kilobytes)

    return {
        **device_columns(data),
        **{header: text(name) for header, name in zip(_SIGNATURE_HEADERS, SIGNATURE, strict=True)},
        "Count": pl.col("count"),
        "Measured Count": pl.col("measured_count"),
        "Total Time(us)": microseconds("total_ns"),
        "Bottleneck": pl.col("bottleneck"),
        "Evidence": pl.col("evidence"),
        **{header: pl.col(name) for header, name in _FIGURES.items()},
        **{header(name): pl.col(name) for name in CORE_METRICS if name in data},
    }


def _table(data: pl.DataFrame) -> dict[str, pl.Expr]:
    """Leaves out the figures that no row has, since a terminal is narrow."""

    def busy(*pipes: str) -> pl.Expr:
        ratio = pl.max_horizontal(f"pipe_{pipe}" for pipe in pipes)
        return pl.format("{}%", (ratio * 100).round().cast(pl.Int64))

    figures = {
        "Cube": busy("cube"),
        "Vector": busy("vector"),
        "Scalar": busy("scalar"),
        "Mem in": busy("mte1", "mte2"),
        "Mem out": busy("mte3", "fixpipe"),
        "Blocks": pl.col(BLOCKS).round().cast(pl.Int64),
        "Cube use": percent(CUBE_UTILIZATION),
        "L2 hits": percent("l2_hit_percent"),
        "Read GB/s": pl.col("main_mem_read_bw").round(1),
        "Write GB/s": pl.col("main_mem_write_bw").round(1),
        "MHz": pl.col(CLOCK).round().cast(pl.Int64),
    }
    return {
        **device_columns(data, "Device"),
        "Op": OP_TYPE_OR_NAME,
        "Shapes": pl.col("input_shapes"),
        "Count": pl.col("count"),
        "Total": readable_time("total_ns"),
        "Bottleneck": pl.col("bottleneck"),
        **{name: cell for name, cell in figures.items() if data.select(cell.is_not_null().any()).item()},
    }
