"""Checks the records that a program hands over, and holds them until the next flush."""

import copy
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl

from fleetprof.records.columns import Records, polars_type
from fleetprof.records.kinds import TABLE_KINDS, Field, Kind, Topic
from fleetprof.records.rules import JSON_TYPES, checked_values, record_faults, split_faulty

MAX_HELD_BYTES = 64 * 2**20
# What a table costs besides its values, so that many small ones are bounded too.
_TABLE_BYTES = 4096

# By kind. `order` is a record's place in the call that gave it.
Tables = dict[str, pl.DataFrame]


def _kind(name: Any, fields: Iterable[str]) -> Kind:
    if type(name) is not str or name not in TABLE_KINDS:
        raise ValueError(f"`kind` must be one of {', '.join(TABLE_KINDS)}, not {name!r:.40}")
    kind = TABLE_KINDS[name]
    known = [spec.name for spec in kind.fields]
    if unknown := [field for field in fields if field not in known]:
        raise ValueError(f"a `{name}` has no field `{unknown[0]}`: it has {', '.join(known)}")
    return kind


def _column(spec: Field, values: Any) -> pl.Series:
    wanted = JSON_TYPES[spec.type]
    # The caller may fill its array again before the flush.
    values = copy.copy(values) if np.iterable(values) and not isinstance(values, str) else [values]
    try:
        column = pl.Series(spec.name, values, polars_type(spec.type) if wanted == "array" else None)
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError) as error:
        raise ValueError(f"`{spec.name}` is not a column of one type: {str(error).splitlines()[0]}") from None
    fits = {
        "integer": column.dtype.is_integer(),
        "boolean": column.dtype == pl.Boolean,
        "string": column.dtype in (pl.String, pl.Categorical, pl.Enum),
        "array": isinstance(column.dtype, pl.List | pl.Array),
    }
    if not fits[wanted] and column.count():
        raise ValueError(f"`{spec.name}` must hold {wanted}s, not {column.dtype}")
    # A number keeps its type until its range has been checked.
    return column if fits["integer"] and wanted == "integer" else column.cast(polars_type(spec.type))


def _checked(kind: Kind, rows: pl.DataFrame) -> pl.DataFrame:
    _, faulty = split_faulty(rows, record_faults(kind, rows.columns))
    if faulty.height:
        raise ValueError(f"record {faulty['order'][0]}, a `{kind.name}`: {faulty['cause'][0]}")
    return rows.cast({spec.name: polars_type(spec.type) for spec in kind.fields if spec.name in rows})


def from_columns(name: str, given: Mapping[str, Any]) -> Tables:
    kind = _kind(name, given)
    specs = [spec for spec in kind.fields if spec.required or spec.name in given]
    columns = [_column(spec, given.get(spec.name)) for spec in specs]
    sized = [column for column in columns if len(column) != 1] or columns
    if odd := [column for column in sized if len(column) != len(sized[0])]:
        raise ValueError(f"`{odd[0].name}` has {len(odd[0])} values, but `{sized[0].name}` {len(sized[0])}")
    height = len(sized[0])
    rows = pl.DataFrame([each if len(each) == height else each.new_from_index(0, height) for each in columns])
    return {name: _checked(kind, rows.with_row_index("order"))}


def from_records(records: Iterable[Mapping[str, Any]]) -> Tables:
    by_kind: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for order, record in enumerate(records):
        fields = {
            name: v.tolist() if isinstance(v, np.generic | np.ndarray) else v for name, v in record.items()
        }
        try:
            kind = _kind(fields.pop("kind", None), fields)
            by_kind[kind.name].append(checked_values(kind.fields, fields) | {"order": order})
        except ValueError as error:
            raise ValueError(f"record {order}: {error}") from None
    tables = {}
    for name, rows in by_kind.items():
        kind, used = TABLE_KINDS[name], set().union(*rows)
        schema = {spec.name: polars_type(spec.type) for spec in kind.fields if spec.name in used}
        tables[name] = _checked(kind, pl.DataFrame(rows, schema | {"order": pl.UInt32()}))
    return tables


class Held:
    """Any thread may add to it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls: list[Tables] = []
        self._bytes = 0
        self._unreported: Counter[Topic] = Counter()
        self._ended = False
        self.dropped = 0

    @property
    def is_filling(self) -> bool:
        return self._bytes > MAX_HELD_BYTES // 4

    def add(self, tables: Tables) -> None:
        size = sum(int(rows.estimated_size()) + _TABLE_BYTES for rows in tables.values())
        if size > MAX_HELD_BYTES:
            raise ValueError(f"one call takes at most {MAX_HELD_BYTES:,} bytes, not {size:,}: split it")
        with self._lock:
            if self._ended:
                raise ValueError("the session is closed")
            if self._bytes + size <= MAX_HELD_BYTES:
                self._calls.append(tables)
                self._bytes += size
            else:
                for name, rows in tables.items():
                    self._unreported[TABLE_KINDS[name].topic] += rows.height
                    self.dropped += rows.height

    def take(self, last: bool) -> tuple[Records, Counter[Topic]]:
        """The records in the order they were given, and how many were dropped on each topic."""
        with self._lock:
            calls, dropped = self._calls, self._unreported
            self._calls, self._unreported, self._bytes, self._ended = [], Counter(), 0, last
        parts: dict[str, list[pl.DataFrame]] = defaultdict(list)
        firsts: dict[str, list[int]] = defaultdict(list)
        placed = 0
        for tables in calls:
            for name, rows in tables.items():
                parts[name].append(rows)
                firsts[name].append(placed)
            placed += sum(rows.height for rows in tables.values())
        joined = {}
        for name, each in parts.items():
            first = pl.Series(np.repeat(np.array(firsts[name], "u4"), [rows.height for rows in each]))
            joined[name] = pl.concat(each, how="diagonal", rechunk=True).with_columns(pl.col("order") + first)
        return Records.of(None, **joined), dropped
