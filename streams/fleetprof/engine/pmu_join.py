"""Gives each PMU record to the execution of its key that contains its end time."""

import numpy as np
import polars as pl

from fleetprof.engine.arrays import Array, Columns, comes_first, find, first_not_below
from fleetprof.engine.association import EXECUTION
from fleetprof.engine.batch import Table
from fleetprof.engine.tally import Tally
from fleetprof.records.results import COUNTERS

_PMU = pl.Schema({"key": pl.UInt64, "slot": pl.Int32, "end_ns": pl.Int64, "since": pl.Float64, **COUNTERS})


class PmuJoin:
    """The two come on different topics, so each side waits for the other."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self.executions = Columns.empty(**EXECUTION, description="i4", since="f8")
        self.counters = pl.DataFrame(schema=_PMU)

    def match(
        self, executions: Columns, counters: Table | None, clock: float
    ) -> tuple[Columns, pl.DataFrame]:
        """The executions that now have their counters, and those counters row for row."""
        self.executions = Columns.concat(
            [self.executions, executions.adding(since=np.full(len(executions), clock))]
        )
        if counters is not None:
            self.counters = pl.concat(
                [
                    self.counters,
                    counters.rows.with_columns(key=pl.Series(counters.keys()), since=clock).select(
                        _PMU.names()
                    ),
                ]
            )
        if not len(self.executions) or self.counters.is_empty():
            return self.executions.take(slice(0)), self.counters.clear().select(*COUNTERS)

        order = np.lexsort((self.executions["end_ns"], self.executions["key"]))
        keys, ends = self.executions["key"][order], self.executions["end_ns"][order]
        pmu_keys, pmu_ends = self.counters["key"].to_numpy(), self.counters["end_ns"].to_numpy()
        places = np.minimum(first_not_below(keys, ends, find(keys, pmu_keys)[0], pmu_ends), len(keys) - 1)
        owners = order[places]
        fits = (
            (keys[places] == pmu_keys)
            & (self.executions["start_ns"][owners] <= pmu_ends)
            & (pmu_ends <= ends[places])
        )
        measured = np.zeros(len(keys), bool)
        measured[owners[fits]] = True
        if np.count_nonzero(measured) < np.count_nonzero(fits):
            fits[fits] = comes_first(owners[fits])

        matched, counters = self.executions.take(owners[fits]), self.counters.select(*COUNTERS).filter(fits)
        self.executions, self.counters = self.executions.where(~measured), self.counters.filter(~fits)
        return matched, counters

    def release(self, leaving: Array) -> Columns:
        """Stops these executions waiting. Many kinds of task never have counters."""
        released, self.executions = self.executions.where(leaving), self.executions.where(~leaving)
        return released

    def give_up(self, doomed: Array, reason: str) -> None:
        """Counts these waiting PMU records as unmatched."""
        if doomed.any():
            self._tally.add_each(self.counters["slot"].to_numpy()[doomed], "pmu", "unmatched", reason)
            self.counters = self.counters.filter(~doomed)
