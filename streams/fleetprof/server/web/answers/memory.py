"""Memory over time: one device's by component, and many devices' as a spread."""

import polars as pl

from fleetprof.engine.memory.sums import merge_usage
from fleetprof.records.results import WINDOW_NS
from fleetprof.server.web.answers.plain import plain_view
from fleetprof.server.web.exchange import RequestError
from fleetprof.server.web.query import Query
from fleetprof.views.memory_rules import BY_PREFERENCE, EVER_USED
from fleetprof.views.memory_usage import memory_timeline
from fleetprof.views.view import View

_USED = pl.coalesce("allocated_max_bytes", "reserved_max_bytes")


def device_memory(query: Query) -> View:
    if query.asked.host is None or query.asked.device is None:
        raise RequestError("give `host` and `device`")
    if query.step_ns == WINDOW_NS:
        timeline = memory_timeline(query.selection, False)
        rows = timeline.data if timeline.table_data is None else timeline.table_data
        notes = timeline.notes
    else:
        windows = query.selection.scan("memory").with_columns(query.step).filter(EVER_USED)
        rows, notes = merge_usage(windows, ["session", "start_ns"]).collect(), []
    # The component that says most about the device comes first.
    order = rows.sort(BY_PREFERENCE)["component"].unique(maintain_order=True)
    rows = rows.sort(pl.col("component").cast(pl.Enum(order)), "start_ns")
    steps = rows.group_by("component", "start_ns", maintain_order=True).agg(
        pl.max("^.*(max|capacity)_bytes$")
    )
    if steps.height < rows.height:
        notes.append("Where several sessions share a step, the largest is shown.")
    return plain_view("Memory over time", steps, *notes)


def memory_spread(query: Query) -> View:
    """Each step's peak on the fullest, the median and the emptiest device."""
    peaks = (
        query.selection.scan("memory")
        .group_by("source", "component", query.step)
        .agg(
            pl.max("allocated_max_bytes", "reserved_max_bytes", "capacity_bytes"), pl.col("incomplete").any()
        )
        .collect(engine="streaming")
    )
    whole = peaks.group_by("source", "component").agg(pl.max("^.*_bytes$"), pl.col("incomplete").any())
    chosen = whole.sort(BY_PREFERENCE).unique("source", keep="first")
    capacities = whole.group_by("source").agg(pl.max("capacity_bytes"))
    data = (
        peaks.drop("capacity_bytes")
        .join(chosen.select("source", "component").join(capacities, "source"), ["source", "component"])
        .group_by("start_ns", query.is_affected)
        .agg(
            sessions=pl.len(),
            least_bytes=_USED.min(),
            median_bytes=_USED.median(),
            most_bytes=_USED.max(),
            capacity_bytes=pl.max("capacity_bytes"),
        )
        .sort("start_ns", "affected")
    )
    return plain_view("Memory of the devices", data)
