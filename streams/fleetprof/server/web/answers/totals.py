"""Time by op, signature and device. All come from one pass over the rows."""

import polars as pl

from fleetprof.engine.merging import DURATION_SUMS
from fleetprof.records.kinds import NA
from fleetprof.server.web.answers.plain import plain_view
from fleetprof.server.web.query import Query
from fleetprof.views.rules import OP_TYPE_OR_NAME
from fleetprof.views.statistics import add_up
from fleetprof.views.view import DEVICE, View

# What comparisons match on.
MATCHED = ("op_type", "input_shapes", "input_dtypes")
AS_MATCHED = (OP_TYPE_OR_NAME.alias("op_type"), pl.col(MATCHED[1:]).fill_null(NA))

_HEAT_MAP_OPS = 10
_PLACE = ("workload", *DEVICE)


def _totals(query: Query) -> pl.DataFrame:
    """A row for each session and signature."""
    asked = query.asked

    def compute() -> pl.DataFrame:
        rows = query.of_op(query.selection.scan(asked.kind))
        # Grouping by codes takes little more than half as long as by texts.
        names = pl.col(*MATCHED, "op_name", "task_type")
        sums = rows.group_by("source", names.cast(pl.Categorical)).agg(DURATION_SUMS)
        sums = sums.with_columns(names.cast(pl.String))
        return query.with_devices(sums.with_columns(AS_MATCHED).collect(engine="streaming"))

    return query.shared("totals", compute)


def _ranked(query: Query, keys: tuple[str, ...], **more: pl.Expr) -> pl.DataFrame:
    totals, keys = _totals(query), ("workload", *keys)
    described = totals.group_by(keys).agg(
        core_types=pl.col("task_type").unique().sort().str.join(", "),
        devices=pl.struct(DEVICE).n_unique(),
        **more,
    )
    ranked = add_up(totals.lazy(), keys, ["workload"], quantiles=False)
    return ranked.join(described, keys, "left", nulls_equal=True, maintain_order="left")


def ops(query: Query) -> View:
    return plain_view("Top ops", _ranked(query, MATCHED[:1], signatures=pl.struct(MATCHED).n_unique()))


def signatures(query: Query) -> View:
    return plain_view("Signatures", _ranked(query, MATCHED))


def heat_map(query: Query) -> View:
    """Each device's time against what the median device would take for the same calls, slowest first.

    Going signature by signature keeps a device with other shapes or more calls from looking slow.
    """
    own, peers = pl.col("total_ns") / pl.col("count"), ("workload", *MATCHED)
    cells = (
        _totals(query)
        .group_by(*_PLACE, *MATCHED)
        .agg(pl.sum("count", "total_ns"))
        .with_columns(
            usual_ns=pl.when(pl.len().over(peers) > 1).then(own.median().over(peers) * pl.col("count"))
        )
    )
    compared, usual = pl.col("total_ns").filter(pl.col("usual_ns").is_not_null()).sum(), pl.sum("usual_ns")
    change = pl.when(usual > 0).then(compared / usual - 1).round(5).alias("change")
    costliest = cells.group_by("op_type").agg(pl.sum("total_ns")).top_k(_HEAT_MAP_OPS, by="total_ns")
    by_op = (
        cells.group_by(*_PLACE, "op_type")
        .agg(change)
        .join(costliest, "op_type")
        .sort("total_ns", "op_type", descending=[True, False])
        .group_by(_PLACE)
        .agg(ops=pl.struct("op_type", "change"))
    )
    data = (
        cells.group_by(_PLACE)
        .agg(pl.sum("count", "total_ns"), change)
        .join(by_op, _PLACE, "left")
        .sort(-pl.col("change"), *_PLACE, nulls_last=True)
    )
    view = plain_view("Devices against their peers", data)
    item = pl.element().struct
    for op_type in costliest.sort("total_ns", descending=True)["op_type"]:
        of_op = pl.col("ops").list.eval(item.field("change").filter(item.field("op_type") == op_type))
        view.csv[f"change of {op_type}"] = of_op.list.first()
    return view
