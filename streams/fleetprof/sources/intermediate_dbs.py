"""Reads the dbs that msprof's analysis leaves in a capture's `sqlite` folders."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from fleetprof.errors import BadInputError
from fleetprof.records.columns import distinct_rows
from fleetprof.records.framing import Recording
from fleetprof.records.kinds import KEY_COLUMNS, NO_ID
from fleetprof.sources.context import Context, RowProblems
from fleetprof.sources.database import Columns, Database
from fleetprof.sources.db_pmu import with_samples
from fleetprof.sources.executions import Executions, optional_id, sound_rows, tidied
from fleetprof.sources.facts import Facts
from fleetprof.sources.folders import EXPORT_IT, capture_of_part, device_folders
from fleetprof.sources.identity import to_recordings
from fleetprof.sources.metadata import facts_around
from fleetprof.sources.pmu_names import metric_in_header, shown_metrics
from fleetprof.sources.raw.device_setup import session_start

VERSION = 1

_KEY = {"stream_id": "stream", "task_id": "task", "batch_id": "batch", "context_id": "context"}
_INFO_TEXTS = {
    **{name: name for name in ("op_name", "op_type", "task_type", "op_state")},
    "op_flag": "hf32",
    **{
        f"{side}_{theirs}": f"{side}_{ours}"
        for side in ("input", "output")
        for theirs, ours in (("shapes", "shapes"), ("data_types", "dtypes"), ("formats", "formats"))
    },
}


def read_intermediate_dbs(files: Sequence[Path], context: Context) -> list[Recording]:
    capture = capture_of_part(files[0])
    if capture / "host/sqlite/ge_info.db" not in files:
        raise BadInputError("msprof's analysis left no ge_info.db, so no task has a name")
    communicates = any(path.name.startswith("hccl") and path.stat().st_size for path in files)
    cause = "communication ops are not read from msprof's intermediate dbs"
    if communicates:
        context.prefer_another_copy(cause)

    infos, descriptions = _task_infos(capture / "host/sqlite/ge_info.db")
    facts = facts_around(capture / "host", context)
    found = {
        device: _executions(folder, device, infos, descriptions, facts, context)
        for device, folder in device_folders(files).items()
    }
    if not (usable := [executions for executions in found.values() if executions.rows.height]):
        raise BadInputError("msprof's intermediate dbs hold no usable kernel")
    if communicates:
        context.reject(capture, f"the result is incomplete: {cause}; {EXPORT_IT}")
    name = f"intermediate_dbs:{VERSION}"
    return [one for executions in usable for one in to_recordings(executions, facts, name, capture, context)]


def _keyed(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.rename(_KEY).with_columns(
        optional_id("context").fill_null(NO_ID), pl.col("batch").fill_null(0)
    )


def _task_infos(path: Path) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The last task info of each key, and the descriptions that its `shared` points at."""
    with Database(path) as db:
        # Where `block_num` exists, `block_dim` is something else.
        blocks = "num" if "block_num" in db.columns("TaskInfo") else "dim"
        numbers = {
            "model_id": "model_id",
            f"block_{blocks}": "block_num",
            f"mix_block_{blocks}": "mix_block_num",
        }
        columns = dict.fromkeys([*_KEY, "device_id", *numbers], int) | dict.fromkeys(_INFO_TEXTS, str)
        infos = _keyed(db.read("TaskInfo", columns)).rename(numbers | _INFO_TEXTS)
    infos = infos.unique(["device_id", *KEY_COLUMNS], keep="last", maintain_order=True)
    descriptions, shared = distinct_rows(infos.drop("device_id", *KEY_COLUMNS))
    descriptions = descriptions.with_columns(
        optional_id("model_id"),
        pl.col("op_state").replace({"0": "static", "1": "dynamic"}),
        pl.col("hf32").replace({"0": "NO", "1": "YES"}),
    )
    return infos.select("device_id", *KEY_COLUMNS, shared=shared), tidied(descriptions)


def _executions(
    folder: Path, device: int, infos: pl.DataFrame, descriptions: pl.DataFrame, facts: Facts, context: Context
) -> Executions:
    path, began = folder / "sqlite/ascend_task.db", session_start(folder)
    with Database(path) as db:
        span: Columns = {"start_time": float, "duration": float, "device_task_type": str}
        tasks = _keyed(db.read("AscendTask", {**dict.fromkeys(_KEY, int), **span}))
    start, duration = tasks["start_time"].to_numpy(), tasks["duration"].to_numpy()
    tasks = tasks.with_columns(start_ns=began.to_epoch_ns(start), end_ns=began.to_epoch_ns(start + duration))
    own_infos = infos.filter(pl.col("device_id").fill_null(device) == device).drop("device_id")
    kernels = (
        tasks.with_row_index("number", 1)
        .filter(pl.col("device_task_type").ne_missing("UNKNOWN"))
        .select("number", *KEY_COLUMNS, "start_ns", "end_ns", device=device)
        .join(own_infos, on=KEY_COLUMNS, maintain_order="left")
    )
    metrics: list[str] = []
    if context.with_pmu and (pmu := folder / "sqlite/metric_summary.db").is_file() and pmu.stat().st_size:
        kernels, metrics = _with_metrics(kernels, pmu, facts, context)
    with RowProblems(path, context) as problems:
        kernels = sound_rows(kernels, descriptions, problems, "AscendTask row")
    kernels = kernels.filter(pl.col("end_ns") >= began.epoch_ns).drop("number", "batch", "id", strict=False)
    return Executions(kernels.with_columns(communication=False), descriptions, metrics)


def _with_metrics(
    kernels: pl.DataFrame, path: Path, facts: Facts, context: Context
) -> tuple[pl.DataFrame, list[str]]:
    with Database(path) as db:
        # msprof marks with `_extra` the ratios that it takes from other events.
        stored = {name.removesuffix("_extra"): name for name in db.columns("MetricSummary")}
        shown = shown_metrics([name for name in stored if metric_in_header(name)])
        key = dict.fromkeys(("stream_id", "task_id", "batch_id", "subtask_id"), int)
        samples = db.read("MetricSummary", {**key, **{stored[name]: float for name in shown}})
    samples = _keyed(samples.rename({"subtask_id": "context_id"}))
    # A 310P's PMU rows have no batch.
    parts = [name for name in KEY_COLUMNS if name != "batch" or not (samples["batch"] == -1).any()]
    ids = samples.select(parts).hash_rows()
    columns = ((column, ids, samples[stored[name]]) for name, column in shown.items())
    return with_samples(
        kernels.with_columns(id=kernels.select(parts).hash_rows()), columns, facts, path, context
    )
