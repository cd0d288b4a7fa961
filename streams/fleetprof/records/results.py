"""The rows that the engine yields and the store keeps. Rows of one kind merge by adding up."""

from typing import Any

import polars as pl

from fleetprof.records.memory_rows import (
    BUFFER_COLUMNS,
    HOLDER_COLUMNS,
    LEDGER_COLUMNS,
    RANGE_COLUMNS,
    USAGE_COLUMNS,
)
from fleetprof.records.pmu_rows import PMU_COLUMNS

WINDOW_NS = 60 * 10**9

ORIGIN = {
    "source": pl.Int64,
    "host": pl.String,
    "device": pl.Int32,
    "session": pl.String,
    "workload": pl.String,
}
SIGNATURE = dict.fromkeys(
    ("op_type", "task_type", "op_name", "input_shapes", "input_dtypes", "input_formats"), pl.String
)
DURATIONS: dict[str, Any] = {
    "count": pl.Int64,
    "total_ns": pl.Int64,
    "min_ns": pl.Int64,
    "max_ns": pl.Int64,
    "sketch_buckets": pl.List(pl.Int16),
    "sketch_counts": pl.List(pl.Int64),
}
COUNTERS: dict[str, Any] = {"metrics": pl.String, "values": pl.List(pl.Float64)}
_WINDOW = {"window_ns": pl.Int64, "window_seconds": pl.Int32}
_SPAN = {"start_ns": pl.Int64, "end_ns": pl.Int64}

ROW_SCHEMAS = {
    "op": pl.Schema({**ORIGIN, **_WINDOW, **SIGNATURE, **DURATIONS}),
    "communication": pl.Schema({**ORIGIN, **_WINDOW, **SIGNATURE, **DURATIONS}),
    "pmu": pl.Schema({**ORIGIN, **_WINDOW, **SIGNATURE, **PMU_COLUMNS}),
    "memory": pl.Schema({**ORIGIN, **_WINDOW, **USAGE_COLUMNS}),
    # A row for every value, kept only where task rows are.
    "memory_point": pl.Schema({**ORIGIN, **_WINDOW, **USAGE_COLUMNS}),
    "ledger": pl.Schema({**ORIGIN, **_WINDOW, **LEDGER_COLUMNS}),
    "memory_holder": pl.Schema({**ORIGIN, **_WINDOW, **HOLDER_COLUMNS}),
    "memory_ranges": pl.Schema({**ORIGIN, **_WINDOW, **RANGE_COLUMNS}),
    "record_buffer": pl.Schema({**ORIGIN, **_WINDOW, **BUFFER_COLUMNS}),
    "busy": pl.Schema({**ORIGIN, **_WINDOW, **_SPAN, "busy_ns": pl.Int64, "incomplete": pl.Boolean}),
    "tally": pl.Schema(
        {**ORIGIN, **_WINDOW, **dict.fromkeys(("record", "outcome", "reason"), pl.String), "count": pl.Int64}
    ),
    "session": pl.Schema(
        {
            **ORIGIN,
            **dict.fromkeys(("chip", "labels", "reading", "state"), pl.String),
            "rank": pl.Int64,
            "changed_ns": pl.Int64,
        }
    ),
    "task": pl.Schema(
        {
            **ORIGIN,
            **_SPAN,
            **SIGNATURE,
            **dict.fromkeys(
                ("op_state", "hf32", "output_shapes", "output_dtypes", "output_formats"), pl.String
            ),
            **dict.fromkeys(
                ("model_id", "stream", "task", "context", "block_num", "mix_block_num"), pl.Int64
            ),
            **COUNTERS,
        }
    ),
}

# Kinds with a row for every record, which the results topic leaves out.
DETAIL_KINDS = ("task", "memory_point")

# Rows by kind. A kind with no rows is absent.
Results = dict[str, pl.DataFrame]


def conform(kind: str, rows: pl.DataFrame) -> pl.DataFrame:
    """The rows in their kind's schema, with nulls for the columns that they lack."""
    return rows.select(
        pl.col(name).cast(dtype) if name in rows else pl.lit(None, dtype).alias(name)
        for name, dtype in ROW_SCHEMAS[kind].items()
    )
