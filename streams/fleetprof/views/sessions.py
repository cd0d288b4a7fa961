"""What was recorded, how busy each device was, and what is missing from the numbers."""

import polars as pl

from fleetprof.engine.merging import BUSY_SUMS, latest_sessions
from fleetprof.views.cells import (
    device_columns,
    microseconds,
    percent,
    readable_time,
    text,
    timestamp,
    trimmed,
)
from fleetprof.views.rules import COUNTED
from fleetprof.views.view import DEVICE, Selection, View
from fleetprof.wording import plural

ROUNDED_NOTE = (
    "Some start times are absent or were rounded by a spreadsheet, so busy and wait times are unknown."
)

_FATE = ("record", "outcome", "reason")
_NOUNS = {"pmu": "PMU record", "communication": "communication op"}


def sources_with_rounded_times(selection: Selection, label: str = "start_times") -> list[int]:
    rounded = pl.col("labels").str.json_path_match(f"$.{label}").is_in(["rounded", "absent"])
    return selection.scan("session").filter(rounded).select("source").unique().collect()["source"].to_list()


def sessions(selection: Selection, quantiles: bool) -> View:
    tally, rounded = selection.scan("tally"), sources_with_rounded_times(selection)
    missing = {
        outcome: pl.col("count")
        .filter(pl.col("outcome") == outcome, pl.col("record") != "task_info")
        .sum()
        .clip(0)
        for outcome in ("unmatched", "invalid", "lost")
    }
    parts = [
        selection.scan("op")
        .filter(COUNTED)
        .group_by("source")
        .agg(tasks=pl.sum("count"), task_ns=pl.sum("total_ns")),
        selection.scan("communication").group_by("source").agg(communication_ns=pl.sum("total_ns")),
        selection.scan("busy").group_by("source").agg(BUSY_SUMS),
        tally.group_by("source").agg(**missing),
    ]
    rows = latest_sessions(selection.by_device("session"))
    for part in parts:
        rows = rows.join(part, "source", "left")
    if selection.since_ns is not None or selection.until_ns is not None:
        rows = rows.drop_nulls("start_ns")
    data = (
        rows.with_columns(pl.col("tasks", "task_ns", "communication_ns", *missing).fill_null(0))
        .with_columns(pl.when(~pl.col("source").is_in(rounded)).then("busy_ns"))
        .with_columns(pl.when(pl.col("start_ns") > 0).then(pl.col("start_ns", "end_ns")))
        .with_columns(
            busy_percent=(
                100 * pl.col("busy_ns").cast(pl.Float64) / (pl.col("end_ns") - pl.col("start_ns"))
            ).fill_nan(None)
        )
        .rename({"incomplete": "busy_incomplete"})
        .drop("source", "changed_ns")
        .sort(*DEVICE, "start_ns", "session")
        .collect()
    )
    counts = {name.capitalize(): pl.col(name) for name in missing}
    names = {
        name.capitalize(): text(name) for name in ("host", "session", "workload", "chip", "state", "labels")
    }
    csv = {"Host": names.pop("Host"), "Device_id": pl.col("device"), "Rank": pl.col("rank"), **names} | {
        "Start": timestamp("start_ns"),
        "End": timestamp("end_ns"),
        "Tasks": pl.col("tasks"),
        "Task Time(us)": microseconds("task_ns"),
        "Communication Time(us)": microseconds("communication_ns"),
        "Busy Time(us)": microseconds("busy_ns"),
        "Busy(%)": trimmed(pl.col("busy_percent")),
        "Busy Incomplete": pl.col("busy_incomplete"),
    }
    at_least = pl.when("busy_incomplete").then(pl.lit(">=")).otherwise(pl.lit(""))
    table = {
        **{name.capitalize(): pl.col(name) for name in (*DEVICE, "workload", "state")},
        "Start": timestamp("start_ns"),
        "Tasks": pl.col("tasks"),
        "Task time": readable_time("task_ns"),
        "Busy": at_least + readable_time("busy_ns"),
        "Of span": percent("busy_percent"),
    }
    return View("Sessions", data, csv | counts, table | counts, [ROUNDED_NOTE] if rounded else [])


def completeness(selection: Selection, quantiles: bool) -> View:
    data = _fates(selection.by_device("tally"), *DEVICE).sort(*DEVICE, *_FATE)
    cells = {name.capitalize(): pl.col(name) for name in (*_FATE, "count")}
    return View(
        "What became of the records",
        data,
        device_columns(data) | cells,
        device_columns(data, "Device") | cells,
    )


def _fates(tally: pl.LazyFrame, *keys: str) -> pl.DataFrame:
    return tally.group_by(*keys, *_FATE).agg(pl.sum("count")).filter(pl.col("count") > 0).collect()


def _noun(record: str) -> str:
    return _NOUNS.get(record, record.replace("_", " "))


def caveats(selection: Selection, adds_sessions: bool = True) -> list[str]:
    """What a reader of any view should know about the records behind it."""
    harmless = pl.col("outcome").is_in(["used", "duplicate"]) | (pl.col("reason") == "it never ran")
    notes = [
        f"Left out: {plural(count, f'{outcome} {_noun(record)}')} ({reason})."
        for record, outcome, reason, count in _fates(selection.scan("tally").filter(~harmless))
        .sort(_FATE)
        .rows()
    ]
    known = latest_sessions(selection.by_device("session")).collect()
    if silent := known.filter(pl.col("state") == "silent").height:
        notes.append(f"{plural(silent, 'session')} went silent without ending, so records may be missing.")
    if adds_sessions and (shared := known.filter(pl.struct(DEVICE).is_duplicated()).n_unique(DEVICE)):
        notes.append(
            f"Several sessions are added up on {plural(shared, 'device')}: --view sessions lists them."
        )
    return notes
