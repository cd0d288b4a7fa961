"""Workloads and devices: which there are, how busy, and how complete their records."""

import time
from typing import Any

import orjson
import polars as pl

from fleetprof.engine.merging import BUSY_SUMS
from fleetprof.server.web.answers.plain import plain_view
from fleetprof.server.web.query import Query
from fleetprof.views.sessions import ROUNDED_NOTE, caveats, sources_with_rounded_times
from fleetprof.views.view import DEVICE, View

_MOST_LABELS, _MOST_WORKLOADS = 200, 1000
_SPAN = pl.col("end_ns") - pl.col("start_ns")


def _percent(part: str) -> pl.Expr:
    span = pl.col("span_ns").filter(pl.col(part).is_not_null()).cast(pl.Float64).sum()
    return pl.when(span > 0).then(100 * pl.col(part).cast(pl.Float64).sum() / span)


def _rounded(query: Query) -> list[int]:
    return sources_with_rounded_times(query.selection)


def context(query: Query) -> dict[str, Any]:
    """What the page's frame shows."""
    ever = query.sessions_ever
    first, last = ever.select(pl.min("first_ns"), pl.max("last_ns")).row(0)
    labelled = ever.drop_nulls("labels").group_by("labels").agg(pl.min("first_ns")).sort("first_ns")
    labels: dict[str, int | None] = {}
    for text, since_ns in labelled.rows():
        for key, value in orjson.loads(text).items():
            labels.setdefault(f"{key}={value}", since_ns and since_ns // 10**6)
    times = dict(zip(("from", "to"), query.range_ns, strict=True))
    times |= {"step": query.step_ns, "first": first, "last": last, "now": time.time_ns()}
    return {name: None if ns is None else ns // 10**6 for name, ns in times.items()} | {
        "workloads": query.snapshot.sessions["workload"].unique().sort().head(_MOST_WORKLOADS).to_list(),
        # Each with when it was first seen, oldest first.
        "labels": dict(list(labels.items())[-_MOST_LABELS:]),
        "simulated": "simulated=true" in labels,
        "sessions": query.sessions.height,
        "devices": query.sessions.n_unique(DEVICE),
        "open_findings": sum(finding.state == "open" for finding in query.findings()),
    }


def _busy_sessions(query: Query, sessions: pl.DataFrame) -> pl.DataFrame:
    busy = query.selection.scan("busy").filter(~pl.col("source").is_in(_rounded(query)))
    sums = busy.group_by("source").agg(BUSY_SUMS).with_columns(span_ns=_SPAN).collect(engine="streaming")
    return sessions.join(sums, "source", "left")


def _described(sessions: pl.DataFrame, *keys: str, **more: pl.Expr) -> pl.DataFrame:
    return (
        sessions.sort("last_ns", "changed_ns")
        .group_by(keys)
        .agg(
            **more,
            sessions=pl.len(),
            chip=pl.col("chip").drop_nulls().last(),
            busy_percent=_percent("busy_ns"),
            busy_incomplete=pl.col("incomplete").any(),
            first_ns=pl.min("first_ns"),
            last_ns=pl.max("last_ns"),
        )
        .sort(keys)
    )


def workloads(query: Query) -> View:
    """Also those with nothing in the range, so that none is out of sight."""
    devices = pl.struct(DEVICE).n_unique()
    rows = _described(_busy_sessions(query, query.sessions_ever), "workload", devices=devices)
    rows = rows.with_columns(in_range=pl.col("workload").is_in(query.sessions["workload"].unique().to_list()))
    return plain_view("Workloads", rows.sort("in_range", descending=True, maintain_order=True))


def devices(query: Query) -> View:
    latest = {name: pl.last(name) for name in ("rank", "state", "labels")}
    sessions = _busy_sessions(query, query.sessions)
    rows = _described(sessions, *DEVICE, "workload", **latest).rename({"labels": "labels_json"})
    return plain_view("Devices", rows)


def activity(query: Query) -> View:
    """Shares of the recorded time, step by step. Collectives overlap, so theirs can pass 100."""
    rounded, keys = _rounded(query), ["step_ns", "affected"]

    def by_step(kind: str, **sums: pl.Expr) -> pl.LazyFrame:
        rows = query.selection.scan(kind).filter(~pl.col("source").is_in(rounded))
        return rows.group_by("source", "window_ns").agg(**sums)

    windows = by_step("busy", busy_ns=pl.sum("busy_ns"), span_ns=pl.max("end_ns") - pl.min("start_ns"))
    step = (query.step.alias(keys[0]), query.is_affected)
    busy = windows.group_by(step).agg(
        pl.col("span_ns").cast(pl.Float64).sum(),
        sessions=pl.n_unique("source"),
        busy_percent=_percent("busy_ns"),
    )
    collectives = query.selection.scan("communication").group_by(step).agg(pl.sum("total_ns"))
    data = (
        busy.join(collectives, keys, "left")
        .select(
            pl.col("step_ns").alias("start_ns"),
            "affected",
            "sessions",
            "busy_percent",
            collective_percent=pl.when(pl.col("span_ns") > 0).then(
                100 * (pl.col("total_ns") / pl.col("span_ns"))
            ),
        )
        .sort("start_ns", "affected")
        .collect(engine="streaming")
    )
    is_hit = query.sessions["source"].is_in(rounded).any()
    return plain_view("Activity", data, *([ROUNDED_NOTE] if is_hit else []))


def completeness(query: Query) -> View:
    fate = ("record", "outcome", "reason")
    counts = query.selection.scan("tally").group_by(fate).agg(pl.sum("count")).filter(pl.col("count") > 0)
    notes = caveats(query.selection, adds_sessions=False)
    return plain_view("What became of the records", counts.sort(fate).collect(), *notes)
