"""Count, total, extremes and sketch of durations, for each session, window and signature."""

import numpy as np
import polars as pl
import pyarrow as pa

from fleetprof.engine.arrays import Array, Columns, pack, starts_run
from fleetprof.engine.sketch import BUCKET_BITS, buckets
from fleetprof.records.results import WINDOW_NS

_NO_CELLS = Columns.empty(
    key="u8",
    slot="i4",
    window="i8",
    signature="i4",
    bucket="i2",
    count="i8",
    total_ns="i8",
    min_ns="i8",
    max_ns="i8",
)
_SUMS = {"count": np.add, "total_ns": np.add, "min_ns": np.minimum, "max_ns": np.maximum}
_MOST_PARTS = 16


class Durations:
    """Holds cells, one for each sketch bucket. Sorted by key, a row's cells stand together and in order."""

    def __init__(self) -> None:
        self._cells: list[Columns] = []

    @property
    def cells(self) -> int:
        return sum(map(len, self._cells))

    def add(self, slots: Array, signatures: Array, starts_ns: Array, ends_ns: Array) -> None:
        if not len(slots):
            return
        durations, windows = ends_ns - starts_ns, starts_ns // WINDOW_NS
        bucket = buckets(durations)
        key = pack(signatures, slots, windows)
        key <<= BUCKET_BITS
        key |= bucket.view("u2")
        order = np.argsort(key)
        starts = np.flatnonzero(starts_run(key[order]))
        durations = durations[order]
        labels = Columns(key=key, slot=slots, window=windows, signature=signatures, bucket=bucket)
        sums = {name: how.reduceat(durations, starts) for name, how in _SUMS.items() if name != "count"}
        self._cells.append(labels.take(order[starts]).adding(count=np.diff(starts, append=len(key)), **sums))
        if len(self._cells) > _MOST_PARTS:
            self._cells = [self._merged()]

    def _merged(self) -> Columns:
        cells = Columns.concat([_NO_CELLS, *self._cells])
        if len(self._cells) < 2:
            return cells
        cells = cells.take(np.argsort(cells["key"], kind="stable"))
        return _add_up(cells, np.flatnonzero(starts_run(cells["key"])))

    def drain(self, signatures: pl.DataFrame) -> pl.DataFrame:
        cells, self._cells = self._merged(), []
        if not len(cells):
            return pl.DataFrame()
        starts = np.flatnonzero(starts_run(cells["key"] >> BUCKET_BITS))
        rows, offsets = _add_up(cells, starts), np.append(starts, len(cells))
        return pl.DataFrame(
            {
                **{name: rows[name] for name in ("slot", *_SUMS)},
                "window_ns": rows["window"] * WINDOW_NS,
                "sketch_buckets": pa.LargeListArray.from_arrays(offsets, cells["bucket"]),
                "sketch_counts": pa.LargeListArray.from_arrays(offsets, cells["count"]),
            }
        ).hstack(signatures[rows["signature"]])


def _add_up(cells: Columns, starts: Array) -> Columns:
    return cells.take(starts).adding(
        **{name: how.reduceat(cells[name], starts) for name, how in _SUMS.items()}
    )
