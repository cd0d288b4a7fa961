"""NumPy building blocks for the engine's hot paths."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

Array = NDArray[Any]

# Arbitrary odd numbers. Checkpoints hold keys made with them, so they are part of that format.
_MULTIPLIERS = np.array(
    [0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0xD6E8FEB86659FD93, 0xA0761D6478BD642F], "u8"
)
_ROWS_A_TURN = 512


class Columns:
    """Arrays of one length, by name. Far cheaper to make and index than a data frame."""

    def __init__(self, **arrays: Array) -> None:
        self.arrays = arrays

    @classmethod
    def empty(cls, **dtypes: str) -> "Columns":
        return cls(**{name: np.empty(0, dtype) for name, dtype in dtypes.items()})

    @classmethod
    def concat(cls, parts: Iterable["Columns"]) -> "Columns":
        """Takes the first part's columns, so an empty table in front sets the layout."""
        first, *rest = parts
        filled = [part for part in (first, *rest) if len(part)] or [first]
        if len(filled) == 1:
            return cls(**{name: filled[0][name] for name in first.arrays})
        return cls(**{name: np.concatenate([part[name] for part in filled]) for name in first.arrays})

    @classmethod
    def from_frame(cls, frame: pl.DataFrame) -> "Columns":
        return cls(**{column.name: column.to_numpy(writable=True) for column in frame})

    def to_frame(self) -> pl.DataFrame:
        return pl.DataFrame(self.arrays)

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def __getitem__(self, name: str) -> Array:
        return self.arrays[name]

    def take(self, rows: Array | slice) -> "Columns":
        return Columns(**{name: array[rows] for name, array in self.arrays.items()})

    def where(self, keep: Array) -> "Columns":
        return self if keep.all() else self.take(np.flatnonzero(keep))

    def adding(self, **arrays: Array) -> "Columns":
        return Columns(**(self.arrays | arrays))

    def by_run(self, name: str) -> Iterator[tuple[int, "Columns"]]:
        """Each stretch of rows with one value in this column."""
        edges = [*np.flatnonzero(starts_run(self[name])).tolist(), len(self)]
        for start, stop in pairwise(edges):
            yield int(self[name][start]), self.take(slice(start, stop))


def pack(last: Array, *others: Array) -> Array:
    """One 64-bit key for several integers, in which neighbours in `last` stay neighbours.

    Two different keys are equal with a chance of about 2^-64.
    """
    key = last.astype("u8")
    for part, multiplier in zip(others, _MULTIPLIERS, strict=False):
        spread = part.astype("u8")
        spread *= multiplier
        key += spread
    return key


def starts_run(values: Array) -> Array:
    """Whether each value differs from the one before."""
    differs = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=differs[1:])
    return differs


def find(keys: Array, wanted: Array) -> tuple[Array, Array]:
    """Where each wanted value first stands in the sorted keys, and whether it does."""
    if not len(keys):
        return np.zeros(len(wanted), np.intp), np.zeros(len(wanted), bool)
    places = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return places, keys[places] == wanted


def first_not_below(keys: Array, values: Array, places: Array, floors: Array) -> Array:
    """In the run of equal keys that starts at each place, the first value that reaches its floor.

    Values are sorted within a run. Where none does, the answer is the place after the run.
    """
    below = values[places] < floors
    low = places + below
    new_run = starts_run(keys)
    if new_run.all():
        return low
    stops = np.append(np.flatnonzero(new_run)[1:], len(keys))
    high = np.where(below, stops[np.cumsum(new_run)[places] - 1], low)
    searching = np.flatnonzero(low < high)
    while len(searching):
        middle = (low[searching] + high[searching]) >> 1
        below = values[middle] < floors[searching]
        low[searching[below]] = middle[below] + 1
        high[searching[~below]] = middle[~below]
        searching = searching[low[searching] < high[searching]]
    return low


def comes_first(values: Array) -> Array:
    """Whether each value is the first of its equals."""
    first = np.zeros(len(values), bool)
    first[np.unique(values, return_index=True)[1]] = True
    return first


def as_columns(values: pl.Series, width: int) -> Array:
    """Lists of this length, turned a few at a time so that they stay in the processor's cache."""
    columns, done = np.empty((width, len(values))), 0
    for chunk in values.get_chunks():
        rows = chunk.to_arrow().flatten().to_numpy(zero_copy_only=False).reshape(-1, width)
        for start in range(0, len(rows), _ROWS_A_TURN):
            turn = rows[start : start + _ROWS_A_TURN]
            columns[:, done : done + len(turn)] = turn.T
            done += len(turn)
    return columns
