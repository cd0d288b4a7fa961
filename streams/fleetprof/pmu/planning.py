"""Plans the passes that count some metrics, by the 910B's event numbers."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from itertools import zip_longest

from fleetprof.pmu.catalog import CUBE, VECTOR, Core, plain_name
from fleetprof.pmu.formulas import metric_groups
from fleetprof.sources.pmu_names import shown_metrics

# The groups that profilers offer by name.
GROUPS = (
    "PipeUtilization",
    "ArithmeticUtilization",
    "Memory",
    "MemoryL0",
    "MemoryUB",
    "ResourceConflictRatio",
    "L2Cache",
    "MemoryAccess",
)
# Figures of a profile that take a whole group.
_FIGURES = {
    **dict.fromkeys(("bottleneck", "cube_utilization"), "PipeUtilization"),
    **dict.fromkeys((f"{way}_hit_rate" for way in ("l2", "read", "write", "total")), "L2Cache"),
}


@dataclass(frozen=True)
class Need:
    """The events of one metric, which mean something only when they are counted together."""

    group: str
    core: Core
    metric: str
    events: frozenset[int]


@dataclass(frozen=True)
class EventPass:
    cube_events: tuple[int, ...]
    vector_events: tuple[int, ...]


@cache
def _all_needs() -> list[Need]:
    needs = []
    for group in GROUPS:
        for core in (CUBE, VECTOR):
            own = "PipeUtilizationExct" if (group, core) == ("PipeUtilization", CUBE) else group
            needs += [
                Need(group, core, plain_name(name), frozenset(formula.events))
                for name, formula in metric_groups(core.chip)[own].items()
                if shown_metrics([f"{core.name}_{name}"])
            ]
    return needs


def needs_of(names: Iterable[str]) -> list[Need]:
    """Each name is of a group, a figure or a metric, with or without its core. Raises ValueError if not."""
    known: dict[str, list[Need]] = {}
    for need in _all_needs():
        figures = [figure for figure, group in _FIGURES.items() if group == need.group]
        for name in (need.group.lower(), need.metric, *figures):
            known.setdefault(name, []).append(need)
            known.setdefault(f"{need.core.name}_{name}", []).append(need)
    needs = []
    for given in names:
        core, _, rest = given.strip().lower().partition("_")
        name = f"{core}_{plain_name(rest)}" if core in (CUBE.name, VECTOR.name) else plain_name(given)
        if name not in known:
            hint = "".join(f" Did you mean {close}?" for close in get_close_matches(name[:80], known, 1))
            raise ValueError(
                f"{given!r:.80} is not allowed: give a metric such as aiv_vec_ratio, `bottleneck`, "
                f"`l2_hit_rate`, or one of {', '.join(GROUPS)}.{hint}"
            )
        needs += known[name]
    return list(dict.fromkeys(needs))


def plan_groups(names: Iterable[str]) -> list[str]:
    """For a profiler that counts whole groups: those that hold these metrics, in the order of asking."""
    return list(dict.fromkeys(need.group for need in needs_of(names)))


def plan_passes(names: Iterable[str], counters: int = 8) -> list[EventPass]:
    """For a profiler that takes events. The two kinds of core count side by side, each with its own list."""
    if counters not in (8, 10):
        raise ValueError(f"a core has 8 or 10 counters, not {counters}")
    needs = needs_of(names)
    cube, vector = (_pack([n.events for n in needs if n.core is core], counters) for core in (CUBE, VECTOR))
    return [EventPass(*lists) for lists in zip_longest(cube, vector, fillvalue=())]


def _pack(needs: list[frozenset[int]], counters: int) -> list[tuple[int, ...]]:
    """Largest first, each into the pass where it takes the fewest further counters."""
    passes: list[set[int]] = []
    for events in sorted(needs, key=len, reverse=True):
        if fitting := [each for each in passes if len(each | events) <= counters]:
            min(fitting, key=lambda each: len(events - each)).update(events)
        else:
            passes.append(set(events))
    return [tuple(sorted(each)) for each in passes]
