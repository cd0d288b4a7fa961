"""Reads a record's `metrics` text: which of its values is which metric, ready-made or as raw counters."""

import re
from dataclasses import dataclass, field
from functools import lru_cache

from fleetprof.pmu.catalog import (
    CUBE,
    CYCLES,
    FREQUENCY,
    SOLE,
    TIME,
    UNITS,
    VECTOR,
    WARM_UP,
    Core,
    plain_name,
)
from fleetprof.pmu.formulas import Formula, metric_groups

_EVENT = re.compile(r"0x[0-9a-f]{1,8}")
_EXECUTE_GROUP = "PipelineExecuteUtilization"


@dataclass
class CoreLayout:
    # Places among the values: of the metrics, the cycles, the time and the frequency; and of raw counters.
    places: dict[str, int] = field(default_factory=dict)
    events: dict[int, int] = field(default_factory=dict)
    # The metrics that come from those counters.
    formulas: dict[str, Formula] = field(default_factory=dict)


@dataclass
class Layout:
    width: int
    cores: dict[Core, CoreLayout] = field(default_factory=dict)
    cube_utilization: int | None = None
    warm_up: int | None = None


@lru_cache(maxsize=256)
def layout_of(metrics: str) -> Layout:
    """Names that the catalog lacks are passed over."""
    columns = [column.strip().lower() for column in metrics.split(",")]
    layout = Layout(len(columns))
    prefixed = {f"{core.name}_": core for core in (CUBE, VECTOR)}
    two_kinds = any(column[:4] in prefixed for column in columns)
    for place, column in enumerate(columns):
        core = prefixed.get(column[:4])
        name = plain_name(column[4:] if core else column)
        own = layout.cores.setdefault(core or (CUBE if two_kinds and name == TIME else SOLE), CoreLayout())
        if name == WARM_UP:
            layout.warm_up = place
        elif name == "cube_utilization":
            layout.cube_utilization = place
        elif _EVENT.fullmatch(name):
            own.events.setdefault(int(name, 16), place)
        elif name in UNITS or name in (CYCLES, TIME, FREQUENCY):
            own.places.setdefault(name, place)
    for core, own in layout.cores.items():
        own.formulas = _formulas(core, own)
    layout.cores = {core: own for core, own in layout.cores.items() if own.places or own.formulas}
    return layout


def _formulas(core: Core, own: CoreLayout) -> dict[str, Formula]:
    """Every formula that has all that it needs, unless its metric is also given ready-made."""
    if not own.events:
        return {}
    needs = {"ratio": {CYCLES}, "bandwidth": {CYCLES, FREQUENCY}}
    groups = dict(metric_groups(core.chip))
    # The 310B's pipes share events with other groups, where these mean something else.
    execute = groups.pop(_EXECUTE_GROUP)
    whole = core is SOLE and all(formula.events <= own.events.keys() for formula in execute.values())
    found: dict[str, Formula] = {}
    for group in [execute] if whole else groups.values():
        for column, formula in group.items():
            name = plain_name(column)
            possible = formula.events <= own.events.keys() and needs.get(formula.kind, set()) <= {*own.places}
            if possible and name in UNITS and name not in own.places:
                found.setdefault(name, formula)
    return found
