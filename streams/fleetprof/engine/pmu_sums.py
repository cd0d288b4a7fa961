"""Adds up the PMU records that have found their executions."""

from collections.abc import Sequence

import polars as pl

from fleetprof.engine.arrays import Columns
from fleetprof.engine.descriptions import Descriptions
from fleetprof.engine.tally import Tally
from fleetprof.records.results import WINDOW_NS

_SUMS = pl.sum("count", "total_ns")


class PmuSums:
    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._parts: list[pl.DataFrame] = []

    @property
    def bytes(self) -> int:
        return int(sum(part.estimated_size() for part in self._parts))

    def add(self, executions: Columns, counters: pl.DataFrame, descriptions: Descriptions) -> None:
        if not len(executions):
            return
        self._tally.add_each(executions["slot"], "pmu", "used")
        rows = counters.select("metrics").with_columns(
            slot=executions["slot"],
            window_ns=executions["start_ns"] // WINDOW_NS * WINDOW_NS,
            signature=descriptions.signature[executions["description"]],
            count=pl.lit(1, pl.Int64),
            total_ns=executions["end_ns"] - executions["start_ns"],
        )
        self._parts.append(rows.group_by("slot", "window_ns", "signature", "metrics").agg(_SUMS))

    def drain(self, signatures: pl.DataFrame) -> pl.DataFrame:
        parts, self._parts = self._parts, []
        if not parts:
            return pl.DataFrame()
        rows = merge_pmu(pl.concat(parts).lazy(), ["slot", "window_ns", "signature"]).collect()
        return rows.hstack(signatures[rows["signature"]])


def merge_pmu(rows: pl.LazyFrame, keys: Sequence[str]) -> pl.LazyFrame:
    return rows.group_by(*keys, "metrics").agg(_SUMS)
