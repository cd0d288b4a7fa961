"""Splits a capture's executions by device, and says whose each part is."""

import hashlib
from dataclasses import asdict, replace
from pathlib import Path

import orjson
import polars as pl

from fleetprof.errors import BadInputError
from fleetprof.records.columns import Records
from fleetprof.records.framing import Recording
from fleetprof.records.kinds import PMU, SESSION, SOURCE_FIELDS
from fleetprof.records.rules import checked_values
from fleetprof.records.session import UNKNOWN_HOST, Session, Source
from fleetprof.records.task_table import records_from_task_table
from fleetprof.sources.context import Context
from fleetprof.sources.executions import Executions
from fleetprof.sources.facts import Facts

_IDENTIFYING_KERNELS = 16
# The unified db lists tasks of these types, and the CSVs may not.
_NOT_IN_EVERY_FORMAT = ["WRITE_BACK", "INVALID", "HCCL_AI_CPU", "COMMUNICATION"]


def to_recordings(
    executions: Executions, facts: Facts, format: str, path: Path, context: Context
) -> list[Recording]:
    rows, labels = executions.rows, dict(facts.labels)
    if executions.rounded_starts:
        labels["start_times"] = "rounded"
    if "device" not in rows:
        if len(facts.devices) > 1:
            context.note(
                path, f"the capture has {len(facts.devices)} devices, and this table shows them as one"
            )
        device, guess = _unstated_device(facts, context)
        labels |= {"device_from": guess} if guess else {}
        by_device = {device: rows}
    elif rows["device"].min() == rows["device"].max():
        by_device = {rows["device"][0]: rows}
    else:
        by_device = {device: part for (device,), part in rows.partition_by("device", as_dict=True).items()}

    facts = replace(facts, labels=labels)
    return [
        identified(_records(part, executions), device, session_id(part, executions), facts, format, context)
        for device, part in sorted(by_device.items())
    ]


def identified(
    records: Records, device: int, session_id: str, facts: Facts, format: str, context: Context
) -> Recording:
    source = Source(facts.host or context.overrides.host or UNKNOWN_HOST, device, session_id)
    workload, pmu = facts.workload or Session.workload, PMU.name in records.tables
    session = context.overrides.applied_to(Session(workload, facts.chip, facts.rank, facts.labels, pmu))
    try:
        checked_values((*SOURCE_FIELDS, *SESSION.fields), asdict(source) | asdict(session))
    except ValueError as error:
        raise BadInputError(f"the capture's identity is not usable: {error}") from error
    return Recording(source, session, format, [records], order_matters=False)


def _records(rows: pl.DataFrame, executions: Executions) -> Records:
    """Leaves out the descriptions of other devices and of refused rows, which may not fit their fields."""
    used = rows["shared"].filter(~rows["communication"]).drop_nulls().unique().sort()
    places = pl.repeat(None, executions.descriptions.height, dtype=pl.UInt32, eager=True)
    places.scatter(used, pl.arange(len(used), dtype=pl.UInt32, eager=True))
    rows = rows.with_columns(shared=places.gather(rows["shared"]))
    return records_from_task_table(rows, executions.metrics, executions.descriptions[used])


def _unstated_device(facts: Facts, context: Context) -> tuple[int, str | None]:
    """The device of a table that has no such column and, if that is a guess, its ground."""
    if len(facts.devices) == 1:
        return min(facts.devices), None
    if context.overrides.device is not None:
        return context.overrides.device, None
    return (0, "default") if facts.rank is None else (facts.rank, "rank")


def session_id(rows: pl.DataFrame, executions: Executions) -> str:
    """Hashes what every export of a run shares: how its first kernels ran.

    Exports shift start times by up to 0.25 us and durations by 1 ns, so both are taken coarsely.
    """
    descriptions = executions.descriptions
    listed = (~descriptions["task_type"].is_in(_NOT_IN_EVERY_FORMAT)).gather(rows["shared"])
    spans = rows.select("start_ns", "end_ns", "shared")
    kernels = spans.filter(listed & ~rows["communication"] & (rows["end_ns"] >= rows["start_ns"]))
    if kernels.is_empty():
        kernels = spans
    if not executions.rounded_starts:
        # Otherwise the start says little, and all the durations have to tell runs apart.
        early = kernels["start_ns"] <= kernels["start_ns"].bottom_k(_IDENTIFYING_KERNELS).max()
        kernels = kernels.filter(early).sort("start_ns", "end_ns").head(_IDENTIFYING_KERNELS)
    start_ns, _, shared = kernels.row(0)
    # Durations lie on the device clock's 20 ns steps, so the edges go between those. Long ones drift off.
    duration = pl.col("end_ns") - pl.col("start_ns") + 10
    coarse = duration - duration % pl.when(duration < 200_000).then(100).otherwise(1000)
    durations = kernels.select(coarse.sort()).to_series().to_list()
    # MindSpore puts the framework's op before the kernel's name.
    name = "" if shared is None else descriptions["op_name"][shared].rpartition("/")[2].lower()
    return hashlib.blake2b(orjson.dumps([name, start_ns // 10**6, durations]), digest_size=8).hexdigest()
