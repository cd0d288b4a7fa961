"""Reads the unified db of msprof, PyTorch and MindSpore. Its schemas differ, so columns are found by name."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from fleetprof.errors import BadInputError
from fleetprof.records.columns import distinct_rows
from fleetprof.records.framing import Recording
from fleetprof.records.kinds import NA, NO_ID
from fleetprof.sources.context import Context, RowProblems
from fleetprof.sources.database import Database
from fleetprof.sources.db_pmu import with_metrics
from fleetprof.sources.executions import Executions, optional_id, sound_rows, tidied
from fleetprof.sources.identity import to_recordings
from fleetprof.sources.metadata import facts_around, facts_in_db

VERSION = 1

# The db's name for a column, and ours.
_SPAN = {"startNs": "start_ns", "endNs": "end_ns", "deviceId": "device"}
_TASK = _SPAN | {
    "globalTaskId": "id",
    "taskType": "device_type",
    "streamId": "stream",
    "taskId": "task",
    "contextId": "context",
    "modelId": "model_id",
}
_INFO_TEXTS = {
    "name": "op_name",
    "opType": "op_type",
    "taskType": "task_type",
    "opState": "op_state",
    "hf32Eligible": "hf32",
    "inputShapes": "input_shapes",
    "inputDataTypes": "input_dtypes",
    "inputFormats": "input_formats",
    "outputShapes": "output_shapes",
    "outputDataTypes": "output_dtypes",
    "outputFormats": "output_formats",
}
_OP_TEXTS = {"opName": "op_name", "opType": "op_type", "groupName": "group", "algType": "algorithm"}
_OP = _SPAN | _OP_TEXTS | {"connectionId": "connection", "count": "count", "dataType": "dtype"}

# The device's types for tasks that run a kernel, unlike waits, copies and placeholders.
_KERNEL_TYPES = r"^(KERNEL_.*|AI_CORE|AI_VECTOR_CORE|AI_CPU|AI[CV]|MIX_AI[CV])$"


def read_unified_db(files: Sequence[Path], context: Context) -> list[Recording]:
    (path,) = files
    with Database(path) as db, RowProblems(path, context) as problems:
        _require_tables(db)
        facts = facts_around(path, context, facts_in_db(db))
        strings = db.read("STRING_IDS", {"id": int, "value": str}).drop_nulls().unique("id")
        tasks = _read(db, "TASK", _TASK).with_row_index("number", 1)
        ops = _communication_ops(db, tasks["device"].unique(), strings, problems)
        kernels, descriptions = _kernels(db, tasks, strings)
        metrics: list[str] = []
        if context.with_pmu:
            kernels, metrics = with_metrics(kernels, db, strings, facts, path, context)
        kernels = sound_rows(kernels, descriptions, problems, "TASK row")
        began_ns = db.read("SESSION_TIME_INFO", {"startTimeNs": int})["startTimeNs"].min() or 0
    # As msprof does, keep a kernel that straddles the start of the session, but not such an op.
    start, end = pl.col("start_ns"), pl.col("end_ns")
    kernels = kernels.filter((end >= began_ns) | (end < start)).with_columns(communication=False)
    ops = ops.filter(start >= began_ns).with_columns(communication=True)
    rows = pl.concat([kernels, ops], how="diagonal").drop("number", "id")
    if rows.is_empty():
        raise BadInputError("the database has no usable kernel or communication op")
    executions = Executions(rows, descriptions, metrics)
    return to_recordings(executions, facts, f"unified_db:{VERSION}", path, context)


def _require_tables(db: Database) -> None:
    needed = {"STRING_IDS": ["id", "value"], "TASK": ["startNs", "endNs", "deviceId", "globalTaskId"]}
    for table, columns in needed.items():
        if not (present := db.columns(table)):
            raise BadInputError(f"it has no {table} table: it is not a unified db, or no task was recorded")
        if missing := [name for name in columns if name not in present]:
            raise BadInputError(f"its {table} table has no `{missing[0]}` column")


def _read(db: Database, table: str, names: dict[str, str]) -> pl.DataFrame:
    return db.read(table, dict.fromkeys(names, int)).rename(names)


def _text(column: str, strings: pl.DataFrame) -> pl.Expr:
    return pl.col(column).replace_strict(strings["id"], strings["value"], default=NA, return_dtype=pl.String)


def _task_infos(db: Database) -> pl.DataFrame:
    # Where `blockNum` exists, `blockDim` is something else.
    blocks = "Num" if "blockNum" in db.columns("COMPUTE_TASK_INFO") else "Dim"
    numbers = {"globalTaskId": "id", f"block{blocks}": "block_num", f"mixBlock{blocks}": "mix_block_num"}
    tables = ("COMMUNICATION_SCHEDULE_TASK_INFO", "COMPUTE_TASK_INFO")
    infos = pl.concat(_read(db, table, _INFO_TEXTS | numbers) for table in tables)
    return infos.filter(pl.col("id").is_last_distinct())


def _kernels(db: Database, tasks: pl.DataFrame, strings: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The executions of kernels, and the descriptions that their `shared` points at."""
    infos = _task_infos(db)
    distinct, numbers = distinct_rows(infos.drop("id"))
    tasks = tasks.with_columns(optional_id("context").fill_null(NO_ID), optional_id("model_id")).join(
        infos.select("id", info=numbers), on="id", how="left", maintain_order="left"
    )
    described = pl.col("info").is_not_null()
    kernels = tasks.filter(described | pl.col("number").is_in(_undescribed(db, tasks, strings).implode()))
    # The model id is the execution's in the db, and the description's in our records.
    pairs, shared = distinct_rows(kernels.select("info", "model_id"))
    descriptions = pairs.join(distinct.with_row_index("info"), on="info", how="left", maintain_order="left")
    descriptions = descriptions.with_columns(_text(name, strings) for name in _INFO_TEXTS.values())
    kernels = kernels.with_columns(shared=pl.when(described).then(shared))
    return kernels.drop("info", "model_id", "device_type"), tidied(descriptions.drop("info"))


def _undescribed(db: Database, tasks: pl.DataFrame, strings: pl.DataFrame) -> pl.Series:
    """The numbers of the rows that ran a kernel whose task info is missing."""
    kernel_types = strings.filter(pl.col("value").str.contains(_KERNEL_TYPES))["id"]
    rows = tasks.filter(pl.col("info").is_null() & pl.col("device_type").is_in(kernel_types.implode()))
    if rows.is_empty():
        return rows["number"]
    rows = rows.join(_read(db, "COMMUNICATION_TASK_INFO", {"globalTaskId": "id"}), on="id", how="anti")
    # An FFTS+ task has an outer row around those of its subtasks, and only they count.
    key = ["device", "stream", "task"]
    subtasks = tasks.filter(pl.col("context") != NO_ID).select(*key, subtask_ns="start_ns").drop_nulls()
    rows = rows.sort("start_ns").join_asof(
        subtasks.sort("subtask_ns"),
        left_on="start_ns",
        right_on="subtask_ns",
        by=key,
        strategy="forward",
        check_sortedness=False,
    )
    outer = (pl.col("context") == NO_ID) & (pl.col("subtask_ns") <= pl.col("end_ns"))
    return rows.filter(~outer.fill_null(False))["number"]


def _communication_ops(
    db: Database, devices: pl.Series, strings: pl.DataFrame, problems: RowProblems
) -> pl.DataFrame:
    ops = _read(db, "COMMUNICATION_OP", _OP).with_row_index("number", 1)
    if ops["device"].has_nulls():
        ops = ops.with_columns(pl.col("device").fill_null(_device_of_op(db, devices)))
    dtypes = db.read("ENUM_HCCL_DATA_TYPE", {"id": int, "name": str}).rename({"name": "value"})
    ops = ops.drop("connection").with_columns(
        *(_text(name, strings) for name in _OP_TEXTS.values()),
        _text("dtype", dtypes.drop_nulls().unique("id")),
        # An unknown count is the greatest unsigned number, which SQLite holds as -1 or as a float.
        count=pl.when(pl.col("count").is_between(0, 2**63 - 2)).then("count"),
    )
    return sound_rows(ops, None, problems, "COMMUNICATION_OP row")


def _device_of_op(db: Database, devices: pl.Series) -> pl.Expr:
    """Older schemas give an op no device. It shares a connection id with the tasks that carry it out."""
    if len(devices) == 1:
        return pl.lit(devices[0], pl.Int64)
    links = _read(db, "TASK", {"connectionId": "connection", "deviceId": "device"}).drop_nulls().unique()
    links = links.filter(pl.col("connection").is_unique())
    return pl.col("connection").replace_strict(*links, default=None, return_dtype=pl.Int64)
