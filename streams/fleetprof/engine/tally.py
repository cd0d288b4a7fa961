"""Counts what became of every record."""

from collections import Counter
from typing import Literal

import numpy as np
import polars as pl

from fleetprof.engine.arrays import Array, starts_run

Outcome = Literal["used", "unmatched", "invalid", "duplicate", "rejected", "lost", "skipped"]

# For what no session can be blamed for, such as a message that cannot be read.
NO_SLOT = -1


class Tally:
    def __init__(self) -> None:
        self._counts: Counter[tuple[int, str, str, str]] = Counter()

    def add(self, slot: int, record: str, outcome: Outcome, count: int, reason: str = "") -> None:
        """A negative count takes back an earlier one, as when a frame counted as lost arrives."""
        if count:
            self._counts[slot, record, outcome, reason] += count

    def add_each(self, slots: Array, record: str, outcome: Outcome, reason: str = "") -> None:
        """Counts one record for each item."""
        if len(slots):
            runs = np.flatnonzero(starts_run(slots))
            counts = np.bincount(slots[runs], np.diff(runs, append=len(slots)))
            for slot in np.flatnonzero(counts).tolist():
                self._counts[slot, record, outcome, reason] += int(counts[slot])

    def drain(self) -> pl.DataFrame:
        rows = [(*key, count) for key, count in self._counts.items() if count]
        self._counts.clear()
        texts = dict.fromkeys(("record", "outcome", "reason"), pl.String)
        return pl.DataFrame(rows, {"slot": pl.Int32, **texts, "count": pl.Int64}, orient="row")
