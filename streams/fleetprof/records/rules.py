"""What makes a record acceptable, for one value at a time and for whole columns."""

from collections.abc import Iterable
from typing import Any

import polars as pl
import pyarrow as pa

from fleetprof.records.kinds import LONGEST_SPAN_NS, MAX_ID_BYTES, MAX_LABEL_BYTES, PMU, Field, Kind

_START, _END = pl.col("start_ns"), pl.col("end_ns")

# Spans that no device produces. A reader names their line; the engine counts those it meets in frames.
ABSURD_SPANS = {
    "it starts and ends at time 0": (_START == 0) & (_END == 0),
    "it lasts over 24 hours": _END - _START > LONGEST_SPAN_NS,
}

JSON_TYPES = {
    pa.uint32(): "integer",
    pa.uint64(): "integer",
    pa.int64(): "integer",
    pa.bool_(): "boolean",
    pa.large_string(): "string",
    pa.list_(pa.float64()): "array",
    pa.map_(pa.string(), pa.string()): "object",
}


def _demand(field: Field) -> str:
    if field.choices:
        return f"`{field.name}` must be one of {', '.join(field.choices)}"
    what = {
        "integer": f"a whole number from 0 to {field.limit}",
        "boolean": "true or false",
        "string": f"a text of at most {field.limit} bytes",
        "array": f"a list of at most {field.limit} numbers",
        "object": f"an object of at most {field.limit} short texts",
    }
    return f"`{field.name}` must be {what[JSON_TYPES[field.type]]}"


def _fits(field: Field, value: Any) -> bool:
    limit = field.limit or 0
    match JSON_TYPES[field.type]:
        case "integer":
            return type(value) is int and 0 <= value <= limit
        case "boolean":
            return type(value) is bool
        case "string":
            return value in field.choices if field.choices else _is_text(value, limit)
        case "array":
            numbers = type(value) is list and all(v is None or type(v) in (int, float) for v in value)
            return numbers and len(value) <= limit
        case _:
            return (
                type(value) is dict
                and len(value) <= limit
                and all(_is_text(k, MAX_ID_BYTES) and _is_text(v, MAX_LABEL_BYTES) for k, v in value.items())
            )


def _is_text(value: Any, most_bytes: int) -> bool:
    return type(value) is str and len(value.encode(errors="surrogatepass")) <= most_bytes


def checked_values(fields: Iterable[Field], record: dict[str, Any]) -> dict[str, Any]:
    """The record's values for these fields. Raises ValueError, naming the field, for a wrong one."""
    values = {}
    for field in fields:
        value = record.get(field.name)
        # Some JSON writers spell 3 as 3.0. Above 2^53 the digits are already lost.
        if type(value) is float and value.is_integer() and abs(value) < 2**53:
            value = int(value)
        if value is None:
            if field.required:
                raise ValueError(f"`{field.name}` is missing")
        elif _fits(field, value):
            values[field.name] = value
        else:
            found = {"dict": "an object", "list": "a list"}.get(type(value).__name__) or f"{value!r:.40}"
            raise ValueError(f"{_demand(field)}, not {found}")
    return values


def field_faults(fields: Iterable[Field]) -> dict[str, pl.Expr]:
    """For each way that these columns can be wrong: its description, and the rows that show it."""
    faults = {}
    for field in fields:
        column = pl.col(field.name)
        if field.required:
            faults[f"`{field.name}` is missing"] = column.is_null()
        if field.choices:
            faults[_demand(field)] = ~column.is_in(field.choices)
        elif JSON_TYPES[field.type] == "string":
            faults[_demand(field)] = column.str.len_bytes() > field.limit
        elif JSON_TYPES[field.type] == "array":
            faults[_demand(field)] = column.list.len() > field.limit
        elif JSON_TYPES[field.type] == "integer":
            faults[_demand(field)] = (column < 0) | (column > field.limit)
    return faults


def record_faults(kind: Kind, columns: Iterable[str]) -> dict[str, pl.Expr]:
    """Every check on records of a kind that have these columns."""
    present = set(columns)
    faults = field_faults(field for field in kind.fields if field.name in present)
    if {"start_ns", "end_ns"} <= present:
        faults |= ABSURD_SPANS
    if kind is PMU and {"metrics", "values"} <= present:
        faults |= value_count_faults(pl.col("values").list.len(), names_in_metrics())
    return faults


def names_in_metrics() -> pl.Expr:
    return pl.col("metrics").str.count_matches(",", literal=True) + 1


def value_count_faults(items: pl.Expr, names: pl.Expr) -> dict[str, pl.Expr]:
    """The checks on a PMU record's `values`, given how many it has and how many names."""
    (values,) = (field for field in PMU.fields if field.name == "values")
    return {
        "`values` is missing": items.is_null(),
        _demand(values): items > values.limit,
        "`values` must have one item for each of `metrics`": items != names,
    }


def split_faulty(rows: pl.DataFrame, faults: dict[str, pl.Expr]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The good rows, and the faulty ones with their first fault in a `cause` column."""
    if not faults or not rows.select(pl.any_horizontal(fault.any() for fault in faults.values())).item():
        return rows, rows.clear().hstack([pl.Series("cause", dtype=pl.String)])
    judged = rows.with_columns(
        cause=pl.coalesce(pl.when(fault).then(pl.lit(cause)) for cause, fault in faults.items())
    )
    good = pl.col("cause").is_null()
    return judged.filter(good).drop("cause"), judged.filter(~good)
