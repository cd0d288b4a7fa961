"""Joins the frames of one pass into one table a kind, leaving out and counting invalid records."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl
import pyarrow as pa

from fleetprof.engine.arrays import Array, pack
from fleetprof.engine.tally import Tally
from fleetprof.records.columns import Records, with_defaults
from fleetprof.records.kinds import PMU, Kind
from fleetprof.records.rules import (
    field_faults,
    names_in_metrics,
    record_faults,
    split_faulty,
    value_count_faults,
)


@dataclass
class Table:
    """One kind's records with their `slot`, in order of arrival, which `order` now gives across frames."""

    rows: pl.DataFrame
    shared: pl.DataFrame

    def __getitem__(self, column: str) -> Array:
        return self.rows[column].to_numpy()

    def keys(self) -> Array:
        return pack(self["task"], self["slot"], self["stream"], self["batch"], self["context"])


def gather(kind: Kind, parts: Sequence[tuple[int, Records]], tally: Tally) -> Table | None:
    """The valid records of one kind among these (slot, records) pairs, or None if there are none."""
    places = [place for place, (_, records) in enumerate(parts) if kind.name in records.tables]
    tables = [parts[place][1].tables[kind.name] for place in places]
    sizes = [table.num_rows for table in tables]
    if not sum(sizes):
        return None
    rows = _stack([table.drop_columns("values") for table in tables] if kind is PMU else tables)
    added = {
        "slot": np.repeat(np.array([parts[place][0] for place in places], "i4"), sizes),
        "order": np.repeat(np.array(places, "i8") << 32, sizes) + rows["order"].fill_null(0).to_numpy(),
    }
    shared, faults = pl.DataFrame(), _faults(kind)
    if kind.shared_fields:
        shared, offsets, lengths = _stack_shared([parts[place][1].shared[kind.name] for place in places])
        pointers = rows["shared"].fill_null(2**32 - 1).to_numpy()
        dangling = pointers >= np.repeat(lengths, sizes)
        added["shared"] = pointers + np.repeat(offsets, sizes)
        causes = _shared_causes(kind, shared)
        if dangling.any() or causes is not None:
            added["shared"][dangling] = shared.height
            causes = pl.repeat(None, shared.height, dtype=pl.String, eager=True) if causes is None else causes
            cause = pl.concat([causes, pl.Series(["its shared fields are missing"])])[added["shared"]]
            rows = rows.with_columns(shared_cause=cause)
            faults = {text: pl.col("shared_cause") == text for text in cause.drop_nulls().unique()} | faults
            # What is refused must not be held either.
            shared = shared.select(pl.when(causes.is_null()).then(pl.all()))
        shared = with_defaults(shared, kind.shared_fields)
    rows = rows.with_columns(pl.Series(name, values) for name, values in added.items())
    values = None
    if kind is PMU:
        # The values are most of the bytes, so they stay in their frames' buffers while the rest is judged.
        values = pl.concat((pl.Series("values", table["values"]) for table in tables), rechunk=False)
        layouts = shared.select("metrics", names=names_in_metrics()).select(pl.all().extend_constant(None, 1))
        # A gather from several chunks would copy each record's names.
        rows = (
            rows.hstack(layouts.rechunk()[added["shared"]])
            .with_row_index()
            .with_columns(items=values.list.len().rechunk())
        )
    rows, faulty = split_faulty(rows, faults)
    if faulty.height:
        for slot, cause, count in faulty.group_by("slot", "cause").len().iter_rows():
            tally.add(slot, kind.name, "invalid", count, cause)
    if any(table.null_count() for table in rows):
        rows = with_defaults(
            rows, tuple(spec for spec in kind.fields if spec.name in rows and not spec.shared)
        )
    if values is not None:
        rows = rows.hstack([values[rows["index"]] if faulty.height else values])
    return Table(rows, shared) if rows.height else None


def _stack(batches: Sequence[pa.RecordBatch]) -> pl.DataFrame:
    return pl.DataFrame(pa.Table.from_batches(batches).combine_chunks())


def _stack_shared(batches: list[pa.RecordBatch]) -> tuple[pl.DataFrame, Array, Array]:
    """Stacks each table once, however many frames point into it; gives each frame's offset and length."""
    distinct = {id(batch): batch for batch in batches}
    starts = dict(zip(distinct, np.cumsum([0, *map(len, distinct.values())]).tolist(), strict=False))
    offsets = np.array([starts[id(batch)] for batch in batches], "u4")
    return _stack(list(distinct.values())), offsets, np.array([len(batch) for batch in batches], "u4")


def _shared_causes(kind: Kind, shared: pl.DataFrame) -> pl.Series | None:
    _, faulty = split_faulty(shared.with_row_index(), _shared_faults(kind))
    if faulty.is_empty():
        return None
    return pl.repeat(None, shared.height, dtype=pl.String, eager=True).scatter(
        faulty["index"], faulty["cause"]
    )


@cache
def _shared_faults(kind: Kind) -> dict[str, pl.Expr]:
    return field_faults(kind.shared_fields)


@cache
def _faults(kind: Kind) -> dict[str, pl.Expr]:
    faults = record_faults(kind, [name for name in kind.schema.names if name != "values"])
    if kind is PMU:
        faults |= value_count_faults(pl.col("items"), pl.col("names"))
    if "start_ns" in kind.schema.names:
        faults["it ends before it starts"] = pl.col("end_ns") < pl.col("start_ns")
    return faults
