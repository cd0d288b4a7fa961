"""Result rows for many calls, drawn without drawing each call."""

import numpy as np
import polars as pl
import pyarrow as pa

from fleetprof.engine.sketch import buckets
from fleetprof.simulate.program import Floats, Ints

# The calls of a row are cut at these ranks, and all of one slice take its mean.
_RANKS = np.array([0, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97, 0.995, 1])


def quantile_grid(draws: Floats) -> Floats:
    """From draws with a column a signature, each signature's mean in each slice."""
    edges = np.rint(_RANKS * len(draws)).astype(np.int64)
    means: Floats = np.add.reduceat(np.sort(draws, axis=0), edges[:-1]).T / np.diff(edges)
    return means


def duration_rows(
    places: pl.DataFrame,
    signatures: pl.DataFrame,
    counts: Ints,
    level_ns: Floats,
    grid: Floats,
    random: np.random.Generator,
) -> pl.DataFrame:
    """A row for each place and signature that has calls. `grid` holds factors on the level."""
    called = np.flatnonzero(counts)
    place, signature = np.divmod(called, len(signatures))
    count, level = counts.ravel()[called], np.broadcast_to(level_ns, counts.shape).ravel()[called]
    spread = np.log(grid[:, -4] / grid[:, 2])[signature] / 2
    level = level * np.exp(random.standard_normal(len(count)) * spread / np.sqrt(count))
    weights = np.diff((count[:, None] * _RANKS + 0.5).astype(np.int64))
    row, piece = np.nonzero(weights)
    weight, duration = weights[row, piece], (level[row] * grid[signature[row], piece]).astype(np.int64) + 1
    bucket = buckets(duration)
    cells = np.flatnonzero(np.diff(row * 2**16 + bucket, prepend=-1))
    rows = np.arange(len(count) + 1)
    edges, offsets = np.searchsorted(row, rows), np.searchsorted(row[cells], rows)
    durations = {
        "count": count,
        "total_ns": np.add.reduceat(weight * duration, edges[:-1]),
        "min_ns": duration[edges[:-1]],
        "max_ns": duration[edges[1:] - 1],
        "sketch_buckets": pa.LargeListArray.from_arrays(offsets, bucket[cells]),
        "sketch_counts": pa.LargeListArray.from_arrays(offsets, np.add.reduceat(weight, cells)),
    }
    return places[place].hstack(signatures[signature]).hstack(pl.DataFrame(durations))
