"""Memory by component, over a whole session and over time."""

import polars as pl

from fleetprof.engine.memory.sums import merge_usage
from fleetprof.records.memory_rows import ROUNDED_TIMES_LABEL
from fleetprof.records.results import ORIGIN
from fleetprof.views.memory_rules import EVER_USED, SOURCE_ORDER, fragmentation, layouts, usage_by_component
from fleetprof.views.sessions import sources_with_rounded_times
from fleetprof.views.view import Selection, View
from fleetprof.wording import plural

_STEPS = 100
_HEADERS = {
    "Component": "component",
    "Allocated": "allocated_last_bytes",
    "Least Allocated": "allocated_min_bytes",
    "Peak Allocated": "allocated_max_bytes",
    "Reserved": "reserved_last_bytes",
    "Peak Reserved": "reserved_max_bytes",
    "Fragmentation": "peak_fragmentation_percent",
}
_OVERLAP_NOTE = "Components overlap, so their bytes must not be added."


def memory_components(selection: Selection, quantiles: bool) -> View:
    return _view("Memory by component", usage_by_component(selection), _HEADERS, [_OVERLAP_NOTE])


def memory_timeline(selection: Selection, quantiles: bool) -> View:
    """A row for each window or, where every value was kept, for each hundredth of the session."""
    rounded = sources_with_rounded_times(selection, ROUNDED_TIMES_LABEL)
    points, time = selection.by_device("memory_point"), pl.col("end_ns")
    first = time.min().over("source")
    step = (time.max().over("source") - first) // _STEPS + 1
    windows = selection.by_device("memory").join(points.select("source").unique(), "source", "anti")
    steps = pl.concat(
        [
            windows.with_columns(start_ns="window_ns"),
            points.with_columns(start_ns=first + (time - first) // step * step),
        ]
    ).filter(~pl.col("source").is_in(rounded))
    rows = merge_usage(steps, [*ORIGIN, "start_ns"]).sort(*SOURCE_ORDER, "component", "start_ns").collect()
    notes = [_OVERLAP_NOTE]
    if rounded:
        notes.append(
            f"A spreadsheet has rounded the times of {plural(len(rounded), 'session')}, so there is no "
            "timeline for them. --view memory gives their peaks."
        )
    return _view("Memory over time", rows, {"From": "start_ns", **_HEADERS}, notes)


def _view(title: str, rows: pl.DataFrame, headers: dict[str, str], notes: list[str]) -> View:
    rows = rows.with_columns(
        fragmentation_percent=fragmentation("last"), peak_fragmentation_percent=fragmentation("max")
    )
    return View(
        title, rows.drop("source", "sequence"), *layouts(rows, headers), notes, rows.filter(EVER_USED)
    )
