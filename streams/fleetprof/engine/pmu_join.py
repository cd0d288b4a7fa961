"""Gives each PMU record to the execution of its key that contains its end time."""

import numpy as np
import polars as pl

from fleetprof.engine.arrays import Array, Columns, comes_first, find, first_not_below
from fleetprof.engine.association import EXECUTION
from fleetprof.engine.batch import Table
from fleetprof.engine.tally import Tally
from fleetprof.records.results import COUNTERS

_PMU = pl.Schema({"key": pl.UInt64, "slot": pl.Int32, "end_ns": pl.Int64, "since": pl.Float64} | COUNTERS)
_NOBODY = -1
_MOST_SLICES = 64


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
            new = counters.rows.with_columns(key=pl.Series(counters.keys()), since=clock)
            self.counters = pl.concat([self.counters, new.select(_PMU.names())], rechunk=False)
        if not len(self.executions) or self.counters.is_empty():
            return self.executions.take(slice(0)), self.counters.clear().select(*COUNTERS)

        records = Columns(**{name: self.counters[name].to_numpy() for name in ("key", "slot", "end_ns")})
        owners = _owners(self.executions, records)
        fits = owners != _NOBODY
        unmeasured = np.ones(len(self.executions), bool)
        unmeasured[owners[fits]] = False
        if np.count_nonzero(~unmeasured) < np.count_nonzero(fits):
            fits[fits] = comes_first(owners[fits])

        matched, found = self.executions.take(owners[fits]), _uncopied(self.counters.select(*COUNTERS), fits)
        self.executions, self.counters = self.executions.take(unmeasured), self.counters.filter(~fits)
        return matched, found

    def release(self, leaving: Array) -> Columns:
        """Stops these executions waiting. Many kinds of task never have counters."""
        released, self.executions = self.executions.where(leaving), self.executions.where(~leaving)
        return released

    def give_up(self, doomed: Array, reason: str) -> None:
        """Counts these waiting PMU records as unmatched."""
        if doomed.any():
            self._tally.add_each(self.counters["slot"].to_numpy()[doomed], "pmu", "unmatched", reason)
            self.counters = self.counters.filter(~doomed)


def _owners(executions: Columns, records: Columns) -> Array:
    """Each PMU record's row among the executions, or _NOBODY."""
    # One topic runs ahead, and most of what waits there lies past the other's latest time.
    latest = np.full(max(executions["slot"].max(), records["slot"].max()) + 1, -1)
    np.maximum.at(latest, records["slot"], records["end_ns"])
    rows = np.flatnonzero(executions["start_ns"] <= latest.take(executions["slot"]))
    if not len(rows):
        return np.full(len(records), _NOBODY)
    rows = rows[np.argsort(executions["key"][rows], kind="stable")]
    keys, ends = executions["key"][rows], executions["end_ns"][rows]
    # A key's executions nearly always arrive in order, which spares the far slower sort by two columns.
    if ((keys[1:] == keys[:-1]) & (ends[1:] < ends[:-1])).any():
        order = np.lexsort((ends, keys))
        rows, ends = rows[order], ends[order]

    wanted, times = records["key"], records["end_ns"]
    places = np.minimum(first_not_below(keys, ends, find(keys, wanted)[0], times), len(keys) - 1)
    owners = rows[places]
    fits = (keys[places] == wanted) & (executions["start_ns"][owners] <= times) & (times <= ends[places])
    return np.where(fits, owners, _NOBODY)


def _uncopied(rows: pl.DataFrame, keep: Array) -> pl.DataFrame:
    """As `filter`. Values are large, and those that are kept mostly stand together."""
    runs = np.flatnonzero(np.diff(keep, prepend=False, append=False)).reshape(-1, 2)
    if not 0 < len(runs) <= _MOST_SLICES:
        return rows.filter(keep)
    return pl.concat((rows[start:stop] for start, stop in runs.tolist()), rechunk=False)
