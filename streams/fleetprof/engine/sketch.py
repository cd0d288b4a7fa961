"""A quantile sketch that adds up: counts of durations in buckets whose edges grow by a fixed factor."""

import math

import numpy as np
import polars as pl

from fleetprof.engine.arrays import Array

# Just under 1%, which leaves room for rounding.
_RELATIVE_ERROR = 0.0099
GROWTH = (1 + _RELATIVE_ERROR) / (1 - _RELATIVE_ERROR)
BUCKET_BITS = 11


def buckets(durations_ns: Array) -> Array:
    """Bucket 0 holds 0 ns. Bucket b holds durations from GROWTH^(b-1) up to GROWTH^b."""
    scaled = np.maximum(durations_ns, 1, dtype="f8")
    np.log(scaled, out=scaled)
    scaled *= 1 / math.log(GROWTH)
    return scaled.astype("i2") + (durations_ns > 0)  # type: ignore[no-any-return]


def with_quantiles(rows: pl.DataFrame, **fractions: float) -> pl.DataFrame:
    """Adds, for each name, the duration in ns at that rank of the row's sketch, whose buckets are sorted."""
    cells = rows.select("sketch_buckets", "sketch_counts").explode("sketch_buckets", "sketch_counts")
    bucket, running = cells["sketch_buckets"].to_numpy(), cells["sketch_counts"].cum_sum().to_numpy()
    counts = rows["count"].to_numpy()
    before = np.cumsum(counts) - counts

    def at(fraction: float) -> pl.Expr:
        ranks = np.maximum(np.ceil(np.round(counts * fraction, 6)), 1).astype("i8")
        found = bucket[np.searchsorted(running, before + ranks)]
        middle = np.where(found > 0, 2 * GROWTH ** found.astype("f8") / (GROWTH + 1), 0)
        return pl.lit(pl.Series(middle)).clip("min_ns", "max_ns")

    return rows.with_columns(**{name: at(fraction) for name, fraction in fractions.items()})
