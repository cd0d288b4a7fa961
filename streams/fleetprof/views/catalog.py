"""The views by name."""

from collections.abc import Callable

from fleetprof.views.memory import memory
from fleetprof.views.memory_blocks import memory_holders, memory_ranges
from fleetprof.views.memory_usage import memory_components, memory_timeline
from fleetprof.views.op_summary import op_summary
from fleetprof.views.pmu import pmu
from fleetprof.views.sessions import caveats, completeness, sessions
from fleetprof.views.statistics import communication_statistic, op_statistic, signatures
from fleetprof.views.view import Selection, View

# The flag asks for quantiles, which msprof's CSV layouts have no place for and which cost most of the time.
VIEWS: dict[str, Callable[[Selection, bool], View]] = {
    "op-statistic": op_statistic,
    "op-summary": op_summary,
    "communication-statistic": communication_statistic,
    "signatures": signatures,
    "pmu": pmu,
    "memory": memory,
    "memory-components": memory_components,
    "memory-timeline": memory_timeline,
    "memory-holders": memory_holders,
    "memory-ranges": memory_ranges,
    "sessions": sessions,
    "completeness": completeness,
}


def build_view(name: str, selection: Selection, quantiles: bool = True) -> View:
    view = VIEWS[name](selection, quantiles)
    if name not in ("sessions", "completeness"):
        view.notes += caveats(selection, adds_sessions=not name.startswith("memory"))
    return view
