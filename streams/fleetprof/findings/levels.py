"""How long a group's calls take, in a way that tails, a second mode and warm-up barely move.

A *level* is a logarithm of nanoseconds, so a difference of levels is a relative change.
"""

import math

import numpy as np
import polars as pl

from fleetprof.engine.arrays import Array, Columns
from fleetprof.engine.sketch import BUCKET_BITS, GROWTH
from fleetprof.views.rules import COUNTED, KERNEL, OP_TYPE_OR_NAME

# What two rows must share to be compared. An upgrade may change the core or the format.
MATCHED = {
    "op_type": OP_TYPE_OR_NAME,
    "input_shapes": pl.col("input_shapes"),
    "input_dtypes": pl.col("input_dtypes"),
}
# Some collectives run as kernels, alone or fused with a MatMul. Their time is mostly waiting all the same.
_EXCHANGES = r"(?i)hcom|hccl|nccl|all_?reduce|all_?gather|reduce_?scatter|all_?to_?all|MoeDistribute"
COLLECTIVE = ~COUNTED | OP_TYPE_OR_NAME.str.contains(_EXCHANGES)
COMPUTING = KERNEL & ~COLLECTIVE

# A signature with this share of device time is *major*. In repeated real runs, the levels of major and of
# other signatures differ by about this much.
MAJOR_SHARE = 0.01
MAJOR_RUN_NOISE, MINOR_RUN_NOISE = 0.014, 0.04

_TRIM, _END = 0.2, 0.1
_BUCKET = math.log(GROWTH)
# A few calls say little about their own spread, so it is drawn towards the usual one.
_USUAL_SPREAD, _USUAL_WEIGHT = 0.05, 2


class _Ranked:
    """All groups' calls in one row, by group and then by duration."""

    def __init__(self, rows: pl.DataFrame, group: Array, counts: Array) -> None:
        count_bits = 63 - BUCKET_BITS - len(counts).bit_length()
        cells = np.repeat(group.astype("i8") << BUCKET_BITS, rows["sketch_buckets"].list.len().to_numpy())
        cells |= rows["sketch_buckets"].explode().to_numpy()
        cells <<= count_bits
        cells |= rows["sketch_counts"].explode().to_numpy()
        cells.sort()
        weights = cells & ((1 << count_bits) - 1)
        cells >>= count_bits
        self._bucket = cells.astype("u2") & ((1 << BUCKET_BITS) - 1)
        self._running = weights.cumsum(out=cells)
        self._before, self._counts = counts.cumsum() - counts, counts
        self._sums = []
        for _ in range(2):
            weights *= self._bucket
            self._sums.append(weights.cumsum())

    def cell_at(self, rank: Array) -> Array:
        ranks: Array = self._before + rank.clip(0, self._counts - 1)
        return np.searchsorted(self._running, ranks, "right")

    def bucket_at(self, fraction: Array | float) -> Array:
        return np.asarray(self._bucket[self.cell_at((self._counts * fraction).astype("i8"))], "f8")

    def sums_below(self, rank: Array, edge: Array) -> tuple[Array, Array, Array]:
        """The bucket of the call at `edge`, and running sums of buckets and their squares up to `rank`."""
        cell = self.cell_at(edge)
        bucket, surplus = self._bucket[cell].astype("i8"), self._running[cell] - self._before - rank
        return bucket, self._sums[0][cell] - surplus * bucket, self._sums[1][cell] - surplus * bucket**2


def levels(rows: pl.DataFrame, group: Array, shapeless: Array) -> Columns:
    """For each group of rows: its `count`, `total` ns, `level`, that level's `error`, and `width`.

    The level is a trimmed mean with Yuen's standard error. Without shapes a group mixes calls of all sizes,
    so there it is midway between the 10th and 90th percentiles, which a change in the mix leaves in place.
    `width` is the distance between those two, and 0 with shapes.
    """
    groups = len(shapeless)
    count = np.bincount(group, rows["count"].to_numpy(), groups).astype("i8")
    ranked = _Ranked(rows, group, count)
    cut = (count * _TRIM + 0.4).astype("i8")
    kept = count - 2 * cut
    low, low_sum, low_squares = ranked.sums_below(cut, cut)
    high, high_sum, high_squares = ranked.sums_below(count - cut, count - cut - 1)
    middle = high_sum - low_sum
    mean = (middle + cut * (low + high)) / count
    variance = (high_squares - low_squares + cut * (low**2 + high**2)) / count - mean**2
    spread = np.sqrt(variance.clip(0)) * (_BUCKET * count / kept)
    level, width = middle / kept, np.zeros(groups)
    if shapeless.any():
        reach = np.sqrt(_END * (1 - _END) / count)
        low, high = ranked.bucket_at(_END), ranked.bucket_at(1 - _END)
        doubt = np.hypot(
            *(ranked.bucket_at(at + reach) - ranked.bucket_at(at - reach) for at in (_END, 1 - _END))
        )
        level = np.where(shapeless, (low + high) / 2, level)
        spread = np.where(shapeless, doubt * (_BUCKET / 4) * np.sqrt(count), spread)
        width = (high - low) * _BUCKET * shapeless
    shortest, longest = np.full(groups, 2**63 - 1), np.ones(groups, "i8")
    np.minimum.at(shortest, group, rows["min_ns"].to_numpy())
    np.maximum.at(longest, group, rows["max_ns"].to_numpy())
    variance = ((count - 1) * spread**2 + _USUAL_WEIGHT * _USUAL_SPREAD**2) / (count - 1 + _USUAL_WEIGHT)
    return Columns(
        count=count,
        total=np.bincount(group, rows["total_ns"].to_numpy(), groups),
        level=((level - 0.5) * _BUCKET).clip(np.log(shortest.clip(1)), np.log(longest)),
        error=np.sqrt(variance / count),
        width=width,
    )


def group_medians(group: Array, values: Array, groups: int, lower: bool = False) -> tuple[Array, Array]:
    """Each group's median, NaN for an empty one, and its size. Values lie between -64 and 64."""
    sizes = np.bincount(group, minlength=groups)
    ordered = np.append(np.sort(group * 128.0 + values), np.nan)
    first = np.where(sizes > 0, sizes.cumsum() - sizes, len(values))
    below = ordered[first + np.maximum(sizes - 1, 0) // 2]
    middle = below if lower else (below + ordered[first + sizes // 2]) / 2
    return middle - 128.0 * np.arange(groups), sizes


def row_medians(rows: Array) -> Array:
    """Leaves out NaN, far faster than `numpy.nanmedian` on short rows."""
    ordered, each = np.sort(rows, axis=1), np.arange(len(rows))
    sizes = (ordered == ordered).sum(1)
    return (ordered[each, (sizes - 1) // 2] + ordered[each, sizes // 2]) / 2  # type: ignore[no-any-return]


def common_noise(shifts: Array, errors: Array, usual: float) -> float:
    """How far unrelated signatures have moved beyond their own errors: the noise between these runs.

    Noise goes both ways. So a slowdown that most share is not taken for noise, beyond the usual amount.
    """
    if not len(shifts):
        return usual
    ordered, rank = np.sort(shifts), int(0.4 * len(shifts))
    # 0.524 is the 40th percentile of a half-normal distribution.
    about_zero = np.sort(np.abs(shifts))[rank] / 0.524
    about_middle = np.sort(np.abs(shifts - ordered[len(shifts) // 2]))[rank] / 0.524
    fastest = -ordered[len(shifts) // 10]
    seen = min(about_zero, max(usual, min(about_middle, fastest)))
    seen, weight = max(seen, fastest / 2), min(len(shifts), 24)
    unexplained = max(0, seen**2 - np.sort(errors)[len(errors) // 4] ** 2)
    return math.sqrt((3 * usual**2 + weight * unexplained) / (3 + weight))
