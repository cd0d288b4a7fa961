"""State kept in arrays, with a row for each device or series."""

from typing import Any

import numpy as np
import polars as pl

from fleetprof.engine.arrays import Array
from fleetprof.engine.descriptions import Interner

# Each column's value in a new row: a NumPy scalar, or an array for a row of the latest values.
Layout = dict[str, Any]

_PRESENCE: Layout = {
    "first_ns": np.int64(0),
    "last_ns": np.int64(0),
    "tick": np.int64(0),
    "pace": np.int64(1),
}
_ABSENCES_TO_BE_GONE = 10


def latest(length: int) -> Array:
    return np.full(length, np.nan, "f4")


class Roster:
    """A *tick* counts a workload's windows, so that sampled data ages as continuous data does."""

    def __init__(self, key: dict[str, Any], most: int, layout: Layout) -> None:
        self._key, self._most, self._layout = pl.Schema(key), most, _PRESENCE | layout
        self._interner = Interner(self._key)
        self._columns = self._blank(0)

    def _blank(self, rows: int) -> dict[str, Array]:
        return {name: np.full((rows, *new.shape), new, new.dtype) for name, new in self._layout.items()}

    def __len__(self) -> int:
        return len(self["tick"])

    def __getitem__(self, column: str) -> Array:
        return self._columns[column]

    def numbers(self, rows: pl.DataFrame) -> Array:
        """Each row's number, which holds until `prune`. Unknown ones are added."""
        numbers = self._interner.numbers(rows.select(self._key.names()))
        if added := self._interner.rows.height - len(self):
            self._columns = {
                name: np.concatenate([self[name], new]) for name, new in self._blank(added).items()
            }
        return numbers.astype("i8")

    def name(self, number: int) -> dict[str, Any]:
        return self._interner.rows.row(int(number), named=True)

    @property
    def names(self) -> pl.DataFrame:
        return self._interner.rows

    def attend(self, numbers: Array, tick: int, time_ns: int) -> None:
        known = self["tick"][numbers] > 0
        self["first_ns"][numbers[~known]] = time_ns
        self["pace"][numbers] = np.where(known, tick - self["tick"][numbers], 1)
        self["tick"][numbers], self["last_ns"][numbers] = tick, time_ns

    def gone(self, tick: int) -> Array:
        """Which rows have missed many of their turns."""
        return tick - self["tick"] > _ABSENCES_TO_BE_GONE * self["pace"]

    def push(self, column: str, numbers: Array, values: Array | int) -> Array:
        """Adds a value to each row of the latest values, and gives those rows."""
        rows = self[column][numbers]
        rows[:, :-1] = rows[:, 1:]
        rows[:, -1] = values
        self[column][numbers] = rows
        return rows

    def prune(self) -> bool:
        """Past the cap, forgets the rows that have been away longest. True if numbers have changed."""
        if len(self) <= self._most:
            return False
        # Of rows last seen together, those known longest stay.
        self.restore(self.save()[np.lexsort((-self["first_ns"], self["tick"]))[-self._most * 9 // 10 :]])
        return True

    def save(self) -> pl.DataFrame:
        return self.names.hstack([pl.Series(name, values.copy()) for name, values in self._columns.items()])

    def restore(self, saved: pl.DataFrame) -> None:
        self._interner, self._columns = Interner(self._key), self._blank(0)
        if saved.height:
            self.numbers(saved)
            self._columns = {
                name: saved[name].to_numpy().astype(new.dtype) for name, new in self._layout.items()
            }
