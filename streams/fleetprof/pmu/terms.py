"""What each PMU record adds to each metric's sum and weight, and whether any device could have counted it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fleetprof.engine.arrays import Array
from fleetprof.pmu.catalog import (
    BLOCKS,
    CLOCK,
    CUBE,
    CUBE_UTILIZATION,
    CYCLES,
    CYCLES_PER_CALL,
    FREQUENCY,
    PROFILER_CLOCK,
    TIME,
    UNITS,
    VECTOR,
    Core,
)
from fleetprof.pmu.formulas import Counted
from fleetprof.pmu.layouts import CoreLayout, Layout

# The bounds are wide, since garbage is far out and sound records are not exact: a ratio passes 1 when
# its passes ran at different speeds, and msprof's time counts a last wave of blocks as a full one.
_HIGHEST = {"ratio": 1.5, "percent": 150, "bandwidth": 1e5, "count": 2.0**63}
_HIGHEST_MHZ = 10_000
_MOST_CYCLES_A_NS = 128 * 3
_MOST_CORE_TIME = 4
_SLACK_NS = 10_000
# No chip is twice as fast, so blocks that each counted this many cycles a microsecond ran in one wave.
_ONE_WAVE_MHZ = 1000

_OUTRUNS = "its cores counted for far longer than the task ran"
_OUT_OF_RANGE = "a counter is negative, or above what the cycles allow"


@dataclass
class Calls:
    """The executions that the records belong to. Blocks are those of the main kind of core, or 0."""

    duration_ns: Array
    blocks: Array
    vector_leads: Array


class Terms:
    """`columns` has one row for each of the layout's names, with NaN for a value that is missing."""

    def __init__(self, layout: Layout, columns: Array, calls: Calls) -> None:
        self._calls = calls
        self._ones = np.ones(columns.shape[1])
        self._gaps: set[int] = set()
        # By cause: the records that show it.
        self.impossible: dict[str, Array] = {}
        self._cube_utilization = None
        if layout.cube_utilization is not None:
            self._cube_utilization = self._checked(columns[layout.cube_utilization], 0, _HIGHEST["percent"])
        self._cores = {core: self._values(own, columns) for core, own in layout.cores.items()}

    def _values(self, own: CoreLayout, columns: Array) -> dict[str, Array]:
        values = {name: columns[place] for name, place in own.places.items()}
        if own.formulas:
            counters = {event: columns[place] for event, place in own.events.items()}
            counted = Counted(values.get(CYCLES, self._ones), counters, self._ones, 1)
            for name, formula in own.formulas.items():
                values[name] = counted.value(formula)
                if formula.kind == "bandwidth":
                    values[name] = values[name] * values[FREQUENCY]
                elif formula.per is not None:
                    values[name] = np.where(counters[formula.per] == 0, np.nan, values[name])
        span_ns = self._calls.duration_ns + _SLACK_NS
        for name, value in values.items():
            if name in UNITS:
                # msprof's amounts of data are differences of counters, and may fall below 0.
                highest = _HIGHEST[UNITS[name]]
                self._checked(value, -highest if name.endswith("_datas") else 0, highest)
            elif name == FREQUENCY:
                self._checked(value, 0, _HIGHEST_MHZ)
            else:
                self._checked(value, 0, np.inf)
                most = _MOST_CYCLES_A_NS if name == CYCLES else _MOST_CORE_TIME / 1000
                self._refuse(value > span_ns * most, _OUTRUNS)
        return values

    def _checked(self, values: Array, lowest: float, highest: float) -> Array:
        # NaN fails this test too, so that a column with no gap and no fault is read only twice.
        if not lowest <= values.min() <= values.max() <= highest:
            self._refuse((values < lowest) | (values > highest), _OUT_OF_RANGE)
            self._gaps.add(id(values))
        return values

    def _refuse(self, rows: Array, cause: str) -> None:
        if rows.any():
            self.impossible[cause] = self.impossible.get(cause, False) | rows

    def __iter__(self) -> Iterator[tuple[str, Array, Array]]:
        """Each metric with its terms and weights. They are whole numbers, so any order gives one sum."""
        duration_ns = self._calls.duration_ns
        if self._cube_utilization is not None:
            yield CUBE_UTILIZATION, *self._weighted(self._cube_utilization, duration_ns)
        for core, values in self._cores.items():
            # A kind of core that the task did not use has 0 cycles, and so no say in any metric.
            cycles = np.rint(self._known(values[CYCLES])) if CYCLES in values else duration_ns
            for name, value in values.items():
                if name == CYCLES or UNITS.get(name) == "count":
                    yield f"{core.name}_{name}", *self._weighted(value, self._ones)
                elif name in UNITS:
                    yield f"{core.name}_{name}", *self._weighted(value, cycles)
        if counted := [self._known(values[CYCLES]) for values in self._cores.values() if CYCLES in values]:
            total = np.rint(sum(counted))
            yield CYCLES_PER_CALL, total, np.sign(total)
        yield BLOCKS, self._calls.blocks * duration_ns, (self._calls.blocks > 0) * duration_ns
        yield from self._clocks()

    def _known(self, values: Array) -> Array:
        return np.where(np.isnan(values), 0, values) if id(values) in self._gaps else values

    def _weighted(self, values: Array, weights: Array) -> tuple[Array, Array]:
        terms = self._known(values) * weights
        return np.rint(terms, out=terms), ~np.isnan(values) * weights if id(values) in self._gaps else weights

    def _clocks(self) -> Iterator[tuple[str, Array, Array]]:
        """Cycles are summed over blocks, so they give a clock only where each block had its own core."""
        blocks = self._calls.blocks
        main: tuple[Any, ...] | None = None
        for core, values in self._cores.items():
            if CYCLES in values:
                own = values[CYCLES], values.get(TIME, 0.0), core.fewest, core.most
                leads = self._leads(core, values[CYCLES])
                main = own if main is None else tuple(map(np.where, [leads] * len(own), own, main))
        if main is None:
            return
        cycles, time_us, fewest, most = main
        a_core = cycles / np.maximum(blocks, 1)
        timed = time_us > 0
        one_wave = (blocks <= fewest) | timed & (blocks <= most) & (a_core > _ONE_WAVE_MHZ * time_us)
        one_wave &= (blocks > 0) & (cycles > 0)
        terms = np.where(one_wave, np.rint(a_core * 1000), 0)
        yield CLOCK, terms, one_wave * self._calls.duration_ns
        yield PROFILER_CLOCK, terms * timed, np.where(one_wave & timed, np.rint(time_us * 1000), 0)

    def _leads(self, core: Core, cycles: Array) -> Array:
        """Whether this is the main kind of core, in place of one that the layout names earlier."""
        other = self._cores.get(CUBE if core is VECTOR else VECTOR, {}).get(CYCLES, self._ones)
        preferred = self._calls.vector_leads if core is VECTOR else ~self._calls.vector_leads
        return np.asarray((cycles > 0) & (preferred | ~(other > 0)))
