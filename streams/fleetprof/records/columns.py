"""Records of one source, held as one Arrow table a kind."""

from dataclasses import dataclass, field
from functools import cache
from typing import Self

import numpy as np
import polars as pl
import pyarrow as pa

from fleetprof.records.kinds import TABLE_KINDS, Field, Kind

_ODD_NUMBER = np.uint64(0x9E3779B97F4A7C15)


@cache
def polars_type(arrow_type: pa.DataType) -> pl.DataType:
    return pl.Series(pa.array([], arrow_type)).dtype


def to_batch(rows: pl.DataFrame, schema: pa.Schema) -> pa.RecordBatch:
    columns = [rows[name].rechunk().to_arrow() for name in schema.names]
    return pa.record_batch(columns, schema=schema)


def with_defaults(rows: pl.DataFrame, fields: tuple[Field, ...]) -> pl.DataFrame:
    """Gives each field a column of its own type, with the default in place of what is absent."""

    def column(spec: Field) -> pl.Expr:
        dtype = polars_type(spec.type)
        if spec.required:
            return pl.col(spec.name).cast(dtype)
        if spec.name not in rows.columns:
            return pl.repeat(spec.default, rows.height, dtype=dtype).alias(spec.name)
        return pl.col(spec.name).cast(dtype).fill_null(pl.lit(spec.default, dtype))

    complete = {series.name: series.dtype for series in rows if not series.null_count()}
    changes = [column(spec) for spec in fields if complete.get(spec.name) != polars_type(spec.type)]
    return rows.with_columns(changes) if changes else rows


def distinct_rows(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """The distinct rows in order of first appearance, and for every row its number among them."""
    # Column by column takes a third of the time of `hash_rows`.
    hashes = np.zeros(rows.height, "u8")
    for column in rows.select(pl.all().hash()):
        hashes *= _ODD_NUMBER
        hashes += column.to_numpy()
    numbers = pa.array(hashes).dictionary_encode().indices.to_numpy().view("u4")
    # Each new row raises the highest number so far by one.
    highest = np.maximum.accumulate(numbers)
    first = np.searchsorted(highest, np.arange(highest[-1] + 1 if len(highest) else 0, dtype="u4"))
    return rows[first], pl.Series(numbers)


@dataclass
class Records:
    """`tables[kind]` follows `Kind.schema`, sorted by `order`, and points into `shared[kind]`."""

    tables: dict[str, pa.RecordBatch] = field(default_factory=dict)
    shared: dict[str, pa.RecordBatch] = field(default_factory=dict)

    @classmethod
    def of(cls, shared: dict[str, pl.DataFrame] | None = None, **tables: pl.DataFrame) -> Self:
        """Builds records from one frame a kind, whose columns are named after the kind's fields.

        Optional fields may be absent or null. Without an `order` column, a kind's records follow those of
        the kinds given before it. A caller that already holds the distinct shared fields passes them in
        `shared`, and their row numbers in a column of that name.
        """
        records, placed = cls(), 0
        for name, rows in tables.items():
            if rows.is_empty():
                continue
            kind = TABLE_KINDS[name]
            if "order" not in rows.columns:
                rows = rows.with_row_index("order", placed)
            placed += rows.height
            if kind.shared_fields:
                rows = records._share(kind, rows, (shared or {}).get(name))
            rows = with_defaults(rows, tuple(spec for spec in kind.fields if not spec.shared))
            records.tables[name] = to_batch(rows, kind.schema)
        return records

    def _share(self, kind: Kind, rows: pl.DataFrame, distinct: pl.DataFrame | None) -> pl.DataFrame:
        if distinct is None:
            distinct, numbers = distinct_rows(rows.select(n for n in kind.shared_schema.names if n in rows))
            rows = rows.with_columns(shared=numbers)
        self.shared[kind.name] = to_batch(with_defaults(distinct, kind.shared_fields), kind.shared_schema)
        return rows

    def __len__(self) -> int:
        return sum(table.num_rows for table in self.tables.values())

    def rows(self, kind: str) -> pl.DataFrame:
        """One kind's records with every field spelled out."""
        rows = pl.DataFrame(self.tables[kind])
        if kind in self.shared:
            return rows.drop("shared").hstack(pl.DataFrame(self.shared[kind])[rows["shared"]])
        return rows

    def compacted(self) -> "Records":
        """The same records, without the shared rows that none of them points at."""
        result = Records(dict(self.tables))
        for name, shared in self.shared.items():
            if (table := self.tables.get(name)) is not None:
                encoded = table["shared"].dictionary_encode()
                result.shared[name] = shared.take(encoded.dictionary)
                numbers = encoded.indices.view(pa.uint32())
                result.tables[name] = table.set_column(table.num_columns - 1, "shared", numbers)
        return result
