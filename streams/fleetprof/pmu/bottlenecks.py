"""Names what holds a kernel back, from its profile."""

import polars as pl

from fleetprof.pmu.catalog import BLOCKS, CUBE, VECTOR

AI_CPU, TOO_FEW_BLOCKS = "AI CPU", "too few blocks"
# By pipe. Of two that are equally busy, the earlier is named.
_VERDICTS = {
    "cube": "cube",
    "vector": "vector",
    "mte2": "memory in",
    "mte1": "memory in",
    "mte3": "memory out",
    "fixpipe": "memory out",
    "scalar": "scalar",
}
# A shorter kernel is mostly launch overhead, and more cores would not help it.
_WORTH_SPREADING_NS = 20_000


def with_bottlenecks(profiles: pl.DataFrame) -> pl.DataFrame:
    """Adds `bottleneck`, and `evidence` in words. Both are null unless the pipes were measured."""
    pipes = {pipe: pl.col(f"pipe_{pipe}") for pipe in _VERDICTS}
    top = pl.max_horizontal(pipes.values())
    # The busiest of some pipes says nothing about the others.
    comparable = pl.all_horizontal(
        pl.coalesce(pipes["cube"], pipes["vector"]).is_not_null(),
        pipes["scalar"].is_not_null(),
        pipes["mte2"].is_not_null(),
        top > 0,
    )
    busiest = pl.coalesce(pl.when(comparable, ratio == top).then(pl.lit(p)) for p, ratio in pipes.items())
    figure = pl.format("{} is busy in {}% of the cycles", busiest, (top * 100).round().cast(pl.Int64))

    cores = pl.col("main_core").replace_strict(
        {core.name: core.fewest for core in (CUBE, VECTOR)}, default=None, return_dtype=pl.Int64
    )
    few = (pl.col(BLOCKS) * 2 <= cores) & (pl.col("total_ns") / pl.col("count") >= _WORTH_SPREADING_NS)
    blocks = pl.format("it uses {} of at least {} cores", pl.col(BLOCKS).round().cast(pl.Int64), cores)
    return profiles.with_columns(
        bottleneck=pl.when(few).then(pl.lit(TOO_FEW_BLOCKS)).otherwise(busiest.replace(_VERDICTS)),
        evidence=pl.when(few)
        .then(pl.concat_str(blocks, figure, separator="; ", ignore_nulls=True))
        .otherwise(figure),
    )
