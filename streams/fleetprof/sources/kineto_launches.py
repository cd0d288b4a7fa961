"""Finds the PyTorch op that launched each task of a Kineto trace."""

import polars as pl

from fleetprof.sources.kineto_events import Events

_DESCRIPTION = ["op", "dims", "types"]


def tasks_with_ops(events: Events) -> pl.DataFrame:
    """Adds `op`, `dims` and `types`, which are null where no op is known."""
    # Traces of 2021 list annotations such as ProfilerStep#5 among the ops.
    names = events.ops["op"].unique()
    annotations = names.filter(names.cast(pl.String).str.contains("#", literal=True))
    ops = events.ops.filter(~pl.col("op").is_in(annotations.implode())).with_row_index("row")

    by_id = ops.filter(pl.col("external_id") > 0).unique("external_id", keep="none")
    launches = events.launches.join(events.tasks, "correlation", how="semi").unique(
        "correlation", keep="none"
    )
    launches = launches.select("correlation", "of_graph", around=_innermost_ops(launches, ops))
    tasks = events.tasks.join(
        by_id.select("external_id", named="row"), "external_id", how="left", maintain_order="left"
    ).join(launches, "correlation", how="left", maintain_order="left")

    # Some releases put the correlation id in `External id`, where it names an unrelated op.
    named = pl.when(pl.col("external_id").ne_missing(pl.col("correlation"))).then("named")
    # One launch replays a graph's many ops, and the op around it is none of them.
    row = pl.when(~pl.col("of_graph").fill_null(False)).then(pl.coalesce(named, "around"))
    rows = tasks.select(row).to_series()
    return events.tasks.drop("correlation", "external_id").with_columns(
        ops[name][rows] for name in _DESCRIPTION
    )


def _innermost_ops(launches: pl.DataFrame, ops: pl.DataFrame) -> pl.Series:
    """For each launch, the row of the innermost op that its thread was in: the last to open at that depth."""
    start, end = pl.col("start_ns"), pl.col("end_ns")
    spans = ops.filter(end > start)
    marks = pl.concat(
        [
            spans.select("thread", time=end, step=-1),
            spans.select("thread", "row", time=start, step=1, until=end),
            # Whole microseconds can put the start of a launch on the edge between two ops.
            launches.with_row_index("launch").select(
                "thread", "launch", time=start + (end - start) // 2, step=0
            ),
        ],
        how="diagonal",
    )
    # At one moment ops close, then open from the outside in, and then launch.
    turn = pl.col("step").replace({0: 2})
    marks = marks.sort("thread", "time", turn, -pl.col("until"), "row")
    marks = marks.with_columns(depth=pl.col("step").cum_sum()).filter(pl.col("step") >= 0)
    marks = marks.with_columns(pl.col("row", "until").forward_fill().over("depth"))
    inside = pl.when(pl.col("until") > pl.col("time")).then("row")
    return marks.drop_nulls("launch").sort("launch").select(inside).to_series()
