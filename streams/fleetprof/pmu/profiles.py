"""Turns `pmu` result rows into profiles, whichever passes and windows they came from."""

from collections.abc import Sequence

import polars as pl

from fleetprof.pmu.bottlenecks import with_bottlenecks
from fleetprof.pmu.catalog import (
    BLOCKS,
    CLOCK,
    CORES,
    CUBE,
    CUBE_UTILIZATION,
    CYCLES,
    CYCLES_PER_CALL,
    PIPES,
    PROFILER_CLOCK,
    SOLE,
    UNITS,
    VECTOR,
)
from fleetprof.pmu.sums import grouped

# Every metric of a kind of core, in the order of their columns.
CORE_METRICS = [f"{core.name}_{name}" for core in CORES for name in (CYCLES, *UNITS)]

_L2_WAYS = {"read": ("r0_read", "r1_read"), "write": ("write",)}
_L2_WAYS["total"] = (*_L2_WAYS["read"], *_L2_WAYS["write"])
# A MIX kernel's kind of core that has less of its cycles than this cannot be what holds it back.
_LEAST_SHARE = 0.2
_PLACES = 6


def profiles(rows: pl.LazyFrame, keys: Sequence[str]) -> pl.DataFrame:
    """One row for each value of the keys. What was not measured is null.

    - `count` and `total_ns`: the executions that had counters.
    - `cycles_per_call`, summed over all cores; `clock_mhz`, `profiler_clock_mhz`, `blocks`, `main_core`.
    - `pipe_cube`, `pipe_vector`, `pipe_scalar`, `pipe_mte1`, `pipe_mte2`, `pipe_mte3` and `pipe_fixpipe`:
      the share of cycles in which the pipe was busy, on the kind of core where that is most.
    - `cube_utilization_percent`, `l2_hit_percent`, `main_mem_read_bw`, `main_mem_write_bw`.
    - `bottleneck` and `evidence`.
    - Those of CORE_METRICS that any row has.
    """
    totals, sums = pl.collect_all(grouped(rows, keys))
    value = pl.col("metric_sums") / pl.col("metric_weights")
    values = sums.select("group", "metric_names", value=value).pivot("metric_names", index="group")
    wide = totals.join(values, "group", "left").sort("group")
    own = [CYCLES_PER_CALL, CUBE_UTILIZATION, BLOCKS, CLOCK, PROFILER_CLOCK]
    wide = wide.with_columns(
        pl.lit(None, pl.Float64).alias(name) for name in (*own, *CORE_METRICS) if name not in wide
    )
    wide = wide.with_columns(**_l2_hit_rates())
    measured = [name for name in CORE_METRICS if wide[name].null_count() < wide.height]
    figures = wide.select(*keys, "count", "total_ns", *own, *measured, **_over_cores())
    rounded = pl.col(
        name for name, dtype in figures.schema.items() if dtype == pl.Float64 and name not in keys
    )
    return with_bottlenecks(figures.with_columns(rounded.round(_PLACES)))


def _accesses(core: str, way: str, *outcomes: str) -> pl.Expr:
    counts = [f"{core}_{port}_cache_{outcome}" for port in _L2_WAYS[way] for outcome in outcomes]
    return pl.sum_horizontal(counts, ignore_nulls=False)


def _l2_hit_rates() -> dict[str, pl.Expr]:
    """From the counts where there are any, which weighs each call by its accesses."""
    rates = {}
    for core in (core.name for core in CORES):
        for way in _L2_WAYS:
            counted = 100 * _accesses(core, way, "hit") / _accesses(core, way, "hit", "miss_allocate")
            rates[f"{core}_{way}_hit_rate"] = pl.coalesce(counted.fill_nan(None), f"{core}_{way}_hit_rate")
    return rates


def _over_cores() -> dict[str, pl.Expr]:
    cycles = {core.name: pl.col(f"{core.name}_{CYCLES}") for core in CORES}
    per_call = pl.sum_horizontal(cycles.values())
    matters = {core: (own >= _LEAST_SHARE * per_call).fill_null(True) for core, own in cycles.items()}

    def highest(metric: str) -> pl.Expr:
        return pl.max_horizontal(pl.when(matters[core]).then(f"{core}_{metric}") for core in cycles)

    def mean(metric: str, weights: dict[str, pl.Expr]) -> pl.Expr:
        values = {core: pl.col(f"{core}_{metric}") for core in cycles}
        weights = {c: pl.when(values[c].is_not_null()).then(w.fill_null(1)) for c, w in weights.items()}
        total = pl.sum_horizontal(values[core] * weights[core] for core in cycles)
        return (total / pl.sum_horizontal(weights.values())).fill_nan(None)

    accesses = {c: pl.coalesce(_accesses(c, "total", "hit", "miss_allocate"), cycles[c]) for c in cycles}
    return {
        "main_core": pl.coalesce(
            pl.when(matters[core.name], cycles[core.name] > 0).then(pl.lit(core.name))
            for core in (CUBE, VECTOR, SOLE)
        ),
        **{f"pipe_{ours}": highest(f"{theirs}_ratio") for theirs, ours in PIPES.items()},
        "l2_hit_percent": mean("total_hit_rate", accesses),
        **{name: mean(name, cycles) for name in ("main_mem_read_bw", "main_mem_write_bw")},
    }
