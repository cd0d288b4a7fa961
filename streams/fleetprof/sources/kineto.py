"""Reads the traces of PyTorch's profiler (Kineto) on GPUs and other accelerators."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import orjson
import polars as pl

from fleetprof.errors import BadInputError
from fleetprof.records.columns import distinct_rows
from fleetprof.records.framing import Recording
from fleetprof.records.kinds import LATEST_TIME_NS, NA, NO_ID
from fleetprof.sources import kineto_names as names
from fleetprof.sources.context import Context, RowProblems
from fleetprof.sources.executions import Executions, sound_rows
from fleetprof.sources.facts import Facts
from fleetprof.sources.identity import identified, to_recordings
from fleetprof.sources.kineto_events import read_events
from fleetprof.sources.kineto_json import Trace
from fleetprof.sources.kineto_launches import tasks_with_ops
from fleetprof.sources.kineto_memory import memory_records, sound_memory
from fleetprof.sources.metadata import facts_in_tags

FORMAT = "kineto:1"

_YEAR_2000_NS = 946_684_800 * 10**9
_IDENTIFYING_MEMORY_EVENTS = 16
# As PyTorch's tensorboard_trace_handler names its files. The worker is <host>_<pid> unless the job names it.
_WORKER = re.compile(r"(.+)\.\d{13,19}\.pt\.trace\.json(\.gz)?")
_RANK = re.compile(r"(?<![a-z])rank[-_]?(\d{1,6})(?!\d)", re.IGNORECASE)


def read_kineto(files: Sequence[Path], context: Context) -> list[Recording]:
    (path,) = files
    trace = Trace(path, context)
    with RowProblems(path, context) as problems:
        events = read_events(trace, path, problems, context)
        base = min(trace.base_time_ns or 0, LATEST_TIME_NS + 1)
        tasks = tasks_with_ops(events).with_columns(pl.col("start_ns", "end_ns").clip(None, 2**62) + base)
        executions = _executions(tasks, problems, trace.unit)
        memory = sound_memory(events.memory.with_columns(pl.col("time_ns") + base), problems, trace.unit)
    if executions.rows.is_empty() and memory.is_empty():
        raise BadInputError(
            "the trace has no usable device event: profile the device's activity, not only the CPU's"
        )
    if executions.rows.select((pl.col("start_ns") < _YEAR_2000_NS).any()).item() and not base:
        context.note(path, "the trace has no `baseTimeNanoseconds`: durations hold, but its dates are wrong")
    facts, chips = _facts(trace.fields, path, events.ops["pid"], context), _chips(trace.fields)
    del events, tasks

    memory_of = {device: part for (device,), part in memory.partition_by("device", as_dict=True).items()}
    found = to_recordings(executions, facts, FORMAT, path, context) if executions.rows.height else []
    recordings = {recording.source.device: recording for recording in found}
    for device, part in memory_of.items():
        records = memory_records(part)
        if device in recordings:
            recordings[device].parts[0].tables |= records.tables
        else:
            recordings[device] = identified(records, device, _memory_id(part), facts, FORMAT, context)
    for device, recording in recordings.items():
        recording.session = replace(recording.session, chip=chips.get(device))
    return [recordings[device] for device in sorted(recordings)]


def _executions(tasks: pl.DataFrame, problems: RowProblems, unit: str) -> Executions:
    described = ["op_name", "task_type", "op", "dims", "types", "grid", "collective"]
    distinct, numbers = distinct_rows(tasks.select(described))
    descriptions = _descriptions(distinct.cast(pl.String))
    rows = tasks.drop(described).with_columns(shared=numbers, task=pl.int_range(pl.len()))
    rows = sound_rows(rows.sort("start_ns", "task"), descriptions, problems, unit).drop("number")
    communication = (descriptions["task_type"] == "COMMUNICATION")[rows["shared"]]
    rows = rows.with_columns(communication=communication)
    own = rows.select(pl.when("communication").then("shared")).to_series()
    rows = rows.with_columns(
        descriptions["op_name"][own],
        descriptions["op_type"][own],
        pl.col("group", "dtype").cast(pl.String).str.head(64),
        count=pl.when(pl.col("count") >= 0).then("count"),
        # Numbered in order of time, so that the order of the events in the file changes nothing.
        task=pl.int_range(pl.len()),
    )
    return Executions(rows, descriptions)


def _descriptions(distinct: pl.DataFrame) -> pl.DataFrame:
    """Runs once for each distinct kernel, op and shapes, however many events there are."""

    def describe(
        name: str, task_type: str, op: str | None, dims: str | None, types: str | None, collective: str | None
    ) -> tuple[str, ...]:
        name = names.unescaped(name) or NA
        if task_type != "KERNEL":
            op_type = names.copy_type(name)
        elif names.COLLECTIVE_KERNEL.match(name):
            op_type, task_type = names.collective_type(name, collective), "COMMUNICATION"
        else:
            op_type = names.unescaped(op) if op else names.short_name(name)
        return name, op_type, task_type, *names.input_tensors(dims, types)

    columns = ["op_name", "op_type", "task_type", "input_shapes", "input_dtypes"]
    rows = [describe(*row) for row in distinct.drop("grid").iter_rows()]
    sides = pl.col("grid").str.extract_all(r"[0-9]+(?:\.[0-9]+)?").cast(pl.List(pl.Float64))
    blocks = sides.list.eval(pl.element().product()).list.first().clip(0, NO_ID).cast(pl.UInt32)
    table = pl.DataFrame(rows, dict.fromkeys(columns, pl.String), orient="row")
    return table.hstack(distinct.select(block_num=blocks))


def _memory_id(events: pl.DataFrame) -> str:
    """For a device that ran no task."""
    first = events.select("time_ns", "change").sort(pl.all()).head(_IDENTIFYING_MEMORY_EVENTS)
    return hashlib.blake2b(orjson.dumps(first.rows()), digest_size=8).hexdigest()


def _short(value: Any) -> str | None:
    return str(value)[:64] if type(value) in (str, int, float) and value not in ("", "unknown") else None


def _chips(fields: dict[str, Any]) -> dict[int, str | None]:
    listed = fields.get("deviceProperties")
    devices = [device for device in listed if isinstance(device, dict)] if isinstance(listed, list) else []
    return {device["id"]: _short(device.get("name")) for device in devices if type(device.get("id")) is int}


def _facts(fields: dict[str, Any], path: Path, pids: pl.Series, context: Context) -> Facts:
    distributed = info if isinstance(info := fields.get("distributedInfo"), dict) else {}
    rank, host = distributed.get("rank"), fields.get("host_name")
    versions = {
        name: short
        for name, value in (distributed | fields).items()
        if re.fullmatch(r"\w{1,40}_version", name) and (short := _short(value))
    }
    stated = Facts(
        host=host if type(host) is str else None,
        rank=rank if type(rank) is int and 0 <= rank < NO_ID else None,
        labels=versions,
    )
    try:
        stated = stated.filled_from(facts_in_tags(fields))
    except (ValueError, AttributeError) as error:
        context.note(path, f"its tags are left out: {error!s:.100}")
    # `traceName` is the name that the file was written under, which outlasts a renaming.
    file_names = [Path(str(fields.get("traceName"))).name, path.name]
    return reduce(Facts.filled_from, (_in_file_name(name, pids) for name in file_names), stated)


def _in_file_name(name: str, pids: pl.Series) -> Facts:
    rank = int(found[1]) if (found := _RANK.search(name)) else None
    worker = named[1] if (named := _WORKER.fullmatch(name)) else ""
    host, _, pid = worker.rpartition("_")
    # A worker called trainer_3 names no host, and only the trace's own pid tells the two apart.
    if host and re.fullmatch("[0-9]{1,9}", pid) and (int(pid) in pids or (pids.is_empty() and rank is None)):
        return Facts(host=host)
    return Facts(rank=rank, labels={"worker": worker} if worker else {})
