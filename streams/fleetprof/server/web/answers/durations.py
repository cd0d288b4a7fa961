"""One op's durations: over time, as a distribution, and what its counters say."""

import polars as pl

from fleetprof.engine.duration_sums import merge_durations
from fleetprof.engine.sketch import GROWTH
from fleetprof.pmu.profiles import profiles
from fleetprof.records.results import WINDOW_NS
from fleetprof.server.web.answers.plain import plain_view
from fleetprof.server.web.answers.totals import AS_MATCHED, MATCHED
from fleetprof.server.web.exchange import RequestError
from fleetprof.server.web.query import Query
from fleetprof.views.statistics import add_up, with_figures
from fleetprof.views.view import View


def _rows(query: Query, kind: str) -> pl.LazyFrame:
    if query.asked.op_type is None:
        raise RequestError("give `op_type`")
    return query.of_op(query.selection.scan(kind))


def _steps(query: Query) -> pl.DataFrame:
    asked = query.asked

    def compute() -> pl.DataFrame:
        rows = _rows(query, asked.kind).with_columns(query.step, query.is_affected)
        return merge_durations(rows, ["start_ns", "affected"])

    return query.shared("steps", compute)


def _period(query: Query, time: str) -> pl.Expr:
    if not (finding := query.finding):
        return pl.lit("all")
    return (
        pl.when(pl.col(time) < finding.onset_ns // WINDOW_NS * WINDOW_NS)
        .then(pl.lit("before"))
        .when(pl.lit(finding.state == "resolved") & (pl.col(time) >= finding.updated_ns))
        .then(pl.lit("later"))
        .otherwise(pl.lit("after"))
    )


def history(query: Query) -> View:
    return plain_view("History", with_figures(_steps(query)).sort("start_ns", "affected"))


def _by_period(query: Query) -> pl.DataFrame:
    return _steps(query).with_columns(period=_period(query, "start_ns"))


def quantiles(query: Query) -> View:
    data = add_up(_by_period(query), ["affected", "period"], ["affected"], quantiles=True)
    return plain_view("Quantiles", data.drop("ratio_percent"))


def distribution(query: Query) -> View:
    bucket = pl.col("sketch_buckets")
    data = (
        merge_durations(_by_period(query), ["affected", "period"])
        .explode("sketch_buckets", "sketch_counts")
        .select(
            "affected",
            "period",
            low_ns=pl.when(bucket > 0).then(GROWTH ** (bucket.cast(pl.Float64) - 1)).otherwise(0),
            high_ns=GROWTH ** bucket.cast(pl.Float64),
            count="sketch_counts",
        )
        .sort("affected", "period", "low_ns")
    )
    return plain_view("Distribution", data)


def pmu(query: Query) -> View:
    rows = _rows(query, "pmu").filter(query.is_affected)
    rows = rows.with_columns(*AS_MATCHED, period=_period(query, "window_ns"))
    data = profiles(rows, [*MATCHED, "period"]).sort("total_ns", *MATCHED, descending=True)
    return plain_view("PMU profiles", data)
