"""Adds up rows of durations with their sketches, in memory that goes by the groups and not by the rows."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from fleetprof.engine.arrays import Array
from fleetprof.records.columns import distinct_rows
from fleetprof.records.results import DURATIONS

_ROWS_A_BATCH = 400_000
_MOST = 2**63 - 1
# How each figure merges, and its value for no rows.
_FIGURES = {
    "count": (np.add, 0),
    "total_ns": (np.add, 0),
    "min_ns": (np.minimum, _MOST),
    "max_ns": (np.maximum, 0),
}


def merge_durations(rows: pl.DataFrame | pl.LazyFrame, keys: Sequence[str]) -> pl.DataFrame:
    """One row for each value of the keys. A sketch's buckets rise, in the rows and in the result."""
    rows = rows.select(*keys, *DURATIONS)
    if isinstance(rows, pl.DataFrame):
        return _merged(rows, keys)
    parts = [pl.DataFrame(schema=rows.collect_schema())]
    for batch in rows.collect_batches(chunk_size=_ROWS_A_BATCH, maintain_order=False):
        parts.append(_merged(batch, keys))
        if sum(part.height for part in parts) > 2 * max(parts[0].height, _ROWS_A_BATCH):
            parts = [_merged(pl.concat(parts), keys)]
    filled = [part for part in parts if part.height]
    return filled[0] if len(filled) == 1 else _merged(pl.concat(parts), keys)


def _merged(rows: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    if rows.is_empty():
        return rows
    distinct, numbers = distinct_rows(rows[list(keys)])
    group, size = numbers.to_numpy().astype(np.intp), distinct.height
    columns = {name: _reduced(*how, group, size, rows[name].to_numpy()) for name, how in _FIGURES.items()}
    # Through Arrow, as a plain gather would keep the whole batch's strings alive.
    return pl.DataFrame(distinct.to_arrow()).hstack(pl.DataFrame(columns | _sketches(rows, group, size)))


def _reduced(how: np.ufunc, empty: int, group: Array, size: int, values: Array) -> Array:
    result = np.full(size, empty)
    how.at(result, group, values.astype("i8", copy=False))
    return result


def _sketches(rows: pl.DataFrame, group: Array, size: int) -> dict[str, pa.Array]:
    """Each group's buckets, from its lowest to its highest, are laid end to end and counted into."""
    lengths = rows["sketch_buckets"].list.len().to_numpy()
    buckets, counts = (rows[name].explode().to_numpy() for name in ("sketch_buckets", "sketch_counts"))
    stops = np.cumsum(lengths, dtype=np.intp)
    lowest = _reduced(np.minimum, _MOST, group, size, buckets[stops - lengths])
    highest = _reduced(np.maximum, 0, group, size, buckets[stops - 1])
    edges = np.append(0, np.cumsum(highest - lowest + 1))
    bases = edges[:-1] - lowest
    places = np.repeat(bases[group], lengths)
    places += buckets
    if edges[-1] <= 4 * len(places):
        sums = _reduced(np.add, 0, places, edges[-1], counts)
        filled = np.flatnonzero(sums != 0)
        sums = sums[filled]
    else:
        # Few calls with far outliers would leave nearly all of that empty.
        filled, places = np.unique(places, return_inverse=True)
        sums = _reduced(np.add, 0, places, len(filled), counts)
    offsets = np.searchsorted(filled, edges)
    filled -= np.repeat(bases, np.diff(offsets))
    return {
        "sketch_buckets": pa.LargeListArray.from_arrays(offsets, filled.astype("i2")),
        "sketch_counts": pa.LargeListArray.from_arrays(offsets, sums),
    }
