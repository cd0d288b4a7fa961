"""msPTI's kernels and communication ops, from msMonitor's files or from its own monitors, as records."""

from dataclasses import replace

import polars as pl

from fleetprof.records.columns import Records, distinct_rows
from fleetprof.records.kinds import COMMUNICATION, NA, NO_ID, SOURCE_FIELDS, TASK, TASK_INFO
from fleetprof.records.rules import field_faults, record_faults, split_faulty
from fleetprof.records.task_table import records_from_task_table
from fleetprof.sources.kernel_names import communication_op_type, core_type, kernel_op_type

_COMMON = {"device": pl.Int64, "start_ns": pl.Int64, "end_ns": pl.Int64, "op_name": pl.String}
KERNEL_COLUMNS = _COMMON | {"stream": pl.Int64, "task_type": pl.String}
OP_COLUMNS = _COMMON | {"count": pl.Int64, "dtype": pl.String, "group": pl.String, "algorithm": pl.String}

# A task info and a task.
RECORDS_A_KERNEL = 2

_FAULTS = (
    field_faults(spec for spec in SOURCE_FIELDS if spec.name == "device")
    | record_faults(COMMUNICATION, OP_COLUMNS)
    | field_faults(
        replace(spec, default=None)
        for spec in (*TASK.fields, *TASK_INFO.fields)
        if spec.name in ("stream", "task_type")
    )
)


def split_activity(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The sound rows and the faulty ones. They have both kinds' columns, and `communication` tells which."""
    return split_faulty(rows, _FAULTS)


def records_by_device(rows: pl.DataFrame) -> dict[int, Records]:
    """Each kernel has a task info of its own beside it, so that no frame depends on another."""
    parts = rows.partition_by("device", as_dict=True)
    return {device: _records(part) for (device,), part in sorted(parts.items())}


def _records(rows: pl.DataFrame) -> Records:
    name, is_op = pl.col("op_name"), pl.col("communication")
    # Names are few, and matching them is slow.
    descriptions, shared = distinct_rows(rows.select("op_name", "task_type"))
    descriptions = descriptions.with_columns(
        op_type=kernel_op_type(name), task_type=core_type(pl.col("task_type")).fill_null(NA)
    )
    table = rows.with_columns(
        shared=shared,
        stream=pl.col("stream").fill_null(NO_ID),
        task=pl.lit(NO_ID, pl.UInt32),
        op_type=communication_op_type(pl.when(is_op).then(name)),
    )
    return records_from_task_table(table, [], descriptions)
