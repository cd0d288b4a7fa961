"""Busy time: the union of a device's tasks and communication ops, since streams overlap."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from fleetprof.engine.arrays import Array, Columns
from fleetprof.records.results import WINDOW_NS

_NONE: Array = np.empty(0, "i8")
# The middle of a longer span becomes one wide window, so that a few bytes of input cannot make many rows.
_MOST_WINDOWS_A_SPAN = 10
_SCHEMA = {
    "slot": pl.Int32,
    **dict.fromkeys(("window_ns", "window_seconds", "busy_ns", "start_ns", "end_ns"), pl.Int64),
    "incomplete": pl.Boolean,
}


@dataclass
class _Recent:
    """Disjoint intervals already counted, and the end of the last one that is no longer remembered."""

    starts: Array
    ends: Array
    horizon_ns: int = 0


class Busy:
    def __init__(self) -> None:
        self._recent: dict[int, _Recent] = {}
        self._rows: list[tuple[int, int, int, int, int | None, int | None, bool]] = []

    def add(self, slot: int, starts: Array, ends: Array) -> None:
        """Counts the time that these spans newly cover."""
        recent = self._recent.setdefault(slot, _Recent(_NONE, _NONE))
        if starts.min() < recent.horizon_ns:
            # How much of these was already covered can no longer be told, so that part is left out.
            for window in np.unique(starts[starts < recent.horizon_ns] // WINDOW_NS).tolist():
                self._row(slot, window * WINDOW_NS, WINDOW_NS, 0, None, None)
            starts, ends = np.maximum(starts, recent.horizon_ns), np.maximum(ends, recent.horizon_ns)
        untouched = int(np.searchsorted(recent.ends, starts.min())) if len(recent.ends) else 0
        old_starts, old_ends = recent.starts[untouched:], recent.ends[untouched:]
        starts, ends = _union(np.concatenate([old_starts, starts]), np.concatenate([old_ends, ends]))
        self._count(slot, starts, ends, 1)
        if len(old_starts):
            self._count(slot, old_starts, old_ends, -1)
        recent.starts = np.concatenate([recent.starts[:untouched], starts])
        recent.ends = np.concatenate([recent.ends[:untouched], ends])

    def _count(self, slot: int, starts: Array, ends: Array, sign: int) -> None:
        first, last = int(starts[0]), int(ends[-1])
        window = first - first % WINDOW_NS
        # One turn for each window that has work in it.
        while last > window + WINDOW_NS:
            spanned = (int(ends[0]) - window - 1) // WINDOW_NS
            width = WINDOW_NS * (spanned if first == window and spanned > _MOST_WINDOWS_A_SPAN else 1)
            edge = window + width
            inside = int(np.searchsorted(starts, edge))
            clipped = np.minimum(ends[:inside], edge)
            covered = int((clipped - np.maximum(starts[:inside], window)).sum())
            self._row(slot, window, width, sign * covered, first, int(clipped[-1]))
            done = inside - int(ends[inside - 1] > edge)
            starts, ends = starts[done:], ends[done:]
            first = max(int(starts[0]), edge)
            window = first - first % WINDOW_NS
        covered = int((ends - starts).sum()) - (first - int(starts[0]))
        self._row(slot, window, WINDOW_NS, sign * covered, first, last)

    def _row(self, slot: int, window: int, width: int, busy: int, start: int | None, end: int | None) -> None:
        """A row without a span marks its window as incomplete."""
        self._rows.append((slot, window, width // 10**9, busy, start, end, start is None))

    def trim(self, slot: int, watermark_ns: int, most: int) -> None:
        """Forgets the intervals that nothing to come can touch, and any beyond the newest `most`."""
        if (recent := self._recent.get(slot)) is None:
            return
        stale = max(int(np.searchsorted(recent.ends, watermark_ns, side="right")), len(recent.ends) - most)
        if stale:
            recent.horizon_ns = int(recent.ends[stale - 1])
            recent.starts, recent.ends = recent.starts[stale:].copy(), recent.ends[stale:].copy()

    def __len__(self) -> int:
        return sum(len(recent.ends) for recent in self._recent.values())

    def forget(self, slots: list[int]) -> None:
        for slot in slots:
            self._recent.pop(slot, None)

    def drain(self) -> pl.DataFrame:
        rows, self._rows = self._rows, []
        return pl.DataFrame(rows, _SCHEMA, orient="row")

    def save(self) -> Columns:
        """Each session's intervals, after an empty one at its horizon."""
        parts = [
            Columns(
                slot=np.full(len(recent.ends) + 1, slot, "i4"),
                start_ns=np.append(recent.horizon_ns, recent.starts),
                end_ns=np.append(recent.horizon_ns, recent.ends),
            )
            for slot, recent in self._recent.items()
        ]
        return Columns.concat([Columns.empty(slot="i4", start_ns="i8", end_ns="i8"), *parts])

    def restore(self, saved: Columns) -> None:
        for slot, part in saved.by_run("slot"):
            self._recent[slot] = _Recent(part["start_ns"][1:], part["end_ns"][1:], int(part["end_ns"][0]))


def _union(starts: Array, ends: Array) -> tuple[Array, Array]:
    """Sorting starts and ends apart keeps the union, and a gap is then a start after the end before it."""
    starts.sort(kind="stable")
    ends.sort(kind="stable")
    gap = starts[1:] > ends[:-1]
    if gap.all():
        return starts, ends
    return starts[np.concatenate([[True], gap])], ends[np.concatenate([gap, [True]])]
