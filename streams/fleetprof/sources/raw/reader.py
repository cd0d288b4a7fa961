"""Reads a PROF_* folder from its raw slices.

The host's slices give launches, and each device's give executions and counters. The two are decoded side by
side, and then matched on stream, batch, task and context.
"""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from fleetprof.engine.arrays import Array, Columns
from fleetprof.errors import BadInputError
from fleetprof.records.framing import Recording
from fleetprof.records.kinds import NA
from fleetprof.sources.context import Context, RowProblems
from fleetprof.sources.executions import Executions, sound_rows
from fleetprof.sources.folders import EXPORT_IT, capture_of_part, device_folders
from fleetprof.sources.identity import to_recordings
from fleetprof.sources.metadata import facts_around
from fleetprof.sources.raw.device_setup import DeviceSetup, read_setup
from fleetprof.sources.raw.device_tasks import KERNEL_TYPES, TYPE_NAMES, read_flips, read_tasks
from fleetprof.sources.raw.launches import NO_COMMUNICATION, NO_KERNEL, UNDESCRIBED, Launches, read_launches
from fleetprof.sources.raw.layouts import PMU_LOG, STREAM_MODE, TASK_LOG, TASK_TRACK
from fleetprof.sources.raw.lookups import NOWHERE, at, key_parts
from fleetprof.sources.raw.matching import described, with_batches
from fleetprof.sources.raw.pmu import Counters, metric_values, read_counters
from fleetprof.sources.raw.remarks import Remarks
from fleetprof.sources.raw.slices import Slices

VERSION = 1

_CHIPS = ("Ascend910B", "Ascend310B")
_COMMUNICATION_SLICES = re.compile(r"hccl|mc2|ccu", re.IGNORECASE)
_UNKNOWN_LAYOUTS = re.compile(r"variable\.capture_op_info|(task_track|capture_\w+_info)\w+")


@dataclass
class _Device:
    setup: DeviceSetup
    tasks: Columns
    flips: Columns
    counters: Counters | None


def read_raw(files: Sequence[Path], context: Context) -> list[Recording]:
    capture, remarks = capture_of_part(files[0]), Remarks()

    def slices(folder: Path) -> Slices:
        return Slices((path for path in files if path.parents[1] == folder), remarks, context.advance)

    host, folders = slices(capture / "host"), device_folders(files)
    setups = {device: read_setup(folder) for device, folder in folders.items()}
    logs = {device: slices(folder) for device, folder in folders.items()}
    _check_host(host, remarks)
    for device, setup in setups.items():
        _check_device(device, setup, logs[device], context, remarks)
    remarks.defer_to_export(context)

    expanded = bool(host.read(STREAM_MODE)["expanded"][-1:].any())
    # NumPy releases the interpreter's lock, so one more thread halves the time.
    with ThreadPoolExecutor(1) as pool:
        decoding = {
            device: pool.submit(_decode_device, logs[device], setup, expanded, context, remarks)
            for device, setup in setups.items()
        }
        launches = read_launches(host, setups[min(setups)], list(setups), remarks, pool)
        found = {n: _executions(n, decoding.pop(n).result(), launches, remarks) for n in setups}
    del launches

    if all(executions.rows.is_empty() for executions in found.values()):
        raise remarks.refusal("the raw slices hold no whole execution of a kernel")
    remarks.report(capture, context)
    facts, recordings = facts_around(capture / "host", context), []
    for device, executions in found.items():
        with RowProblems(folders[device], context) as problems:
            rows = sound_rows(executions.rows, executions.descriptions, problems, "task")
        executions.rows = rows.drop("number")
        if rows.height:
            recordings += to_recordings(executions, facts, f"raw:{VERSION}", capture, context)
    return recordings


def _check_host(host: Slices, remarks: Remarks) -> None:
    if TASK_TRACK.name not in host.names:
        remarks.gaps.add("the host's task_track is missing, so no task has a name")
    for name in host.names:
        if _COMMUNICATION_SLICES.search(name):
            remarks.gaps.add(NO_COMMUNICATION)
        elif _UNKNOWN_LAYOUTS.search(name):
            remarks.gaps.add(f"the records of {name} are not decoded")


def _check_device(device: int, setup: DeviceSetup, log: Slices, context: Context, remarks: Remarks) -> None:
    if setup.chip not in _CHIPS:
        raise BadInputError(f"the raw slices of {setup.chip} are not decoded: {EXPORT_IT}")
    if TASK_LOG.name not in log.names:
        remarks.gaps.add(f"device {device} has no task log ({TASK_LOG.name})")
    if context.with_pmu and setup.sample_based:
        remarks.gaps.add("sample-based PMU is not decoded")


def _decode_device(
    log: Slices, setup: DeviceSetup, expanded: bool, context: Context, remarks: Remarks
) -> _Device:
    flips = read_flips(log, expanded)
    tasks = with_batches(
        read_tasks(log, expanded, remarks), flips if setup.has_flips else flips.take(slice(0))
    )
    has_pmu = context.with_pmu and not setup.sample_based and PMU_LOG.name in log.names
    return _Device(
        setup, tasks, flips, read_counters(log, tasks, expanded, setup, remarks) if has_pmu else None
    )


def _executions(number: int, device: _Device, launches: Launches, remarks: Remarks) -> Executions:
    setup, descriptions = device.setup, launches.descriptions
    flips = device.flips, launches.flips.get(number, device.flips.take(slice(0)))
    tasks = device.tasks.adding(task=np.arange(len(device.tasks)))
    tasks = described(tasks, launches.by_device[number], flips, setup, remarks)
    if np.count_nonzero(tasks["description"] == UNDESCRIBED) > np.count_nonzero(tasks["description"] >= 0):
        remarks.gaps.add(f"the host does not describe most of the kernels that ran on device {number}")
    if descriptions.is_empty():
        tasks, descriptions = _by_device_type(tasks, remarks)
    tasks = tasks.adding(start=setup.clock.to_ns(tasks["start"]), end=setup.clock.to_ns(tasks["end"]))
    # As msprof does, keep a kernel that straddles the start of the session.
    kernels = tasks.where((tasks["description"] != NO_KERNEL) & (tasks["end"] >= setup.clock.start.epoch_ns))
    shared = np.maximum(kernels["description"], NOWHERE)
    rows = pl.DataFrame(
        {"start_ns": kernels["start"], "end_ns": kernels["end"], "number": kernels["task"] + 1}
        | key_parts(kernels["key"])
        # Where no task is replayed, the real batches already give each row a key of its own.
        | ({} if kernels["repeat"].any() else {"batch": kernels["batch"].astype("u4")})
    ).with_columns(
        shared=pl.Series(shared).cast(pl.UInt32, strict=False),
        device=pl.lit(number, pl.UInt32),
        communication=False,
    )
    if device.counters is None:
        return Executions(rows, descriptions)

    def blocks(name: str) -> Array:
        return at(descriptions[name].to_numpy(), shared, 0)

    kernels = kernels.adding(
        task=np.where(shared == NOWHERE, NOWHERE, kernels["task"]),
        duration_ns=kernels["end"] - kernels["start"],
        blocks=blocks("block_num"),
        mix_blocks=blocks("mix_block_num"),
    )
    metrics, values = metric_values(device.counters, kernels, len(device.tasks), setup, remarks)
    return Executions(rows if values is None else rows.with_columns(values=values), descriptions, metrics)


def _by_device_type(tasks: Columns, remarks: Remarks) -> tuple[Columns, pl.DataFrame]:
    """With no task info at all, msprof lists every task under the device's name for its type."""
    if not np.isin(tasks["type"], KERNEL_TYPES).any():
        remarks.count("no kernel ran; these other tasks are listed", len(tasks))
    types, numbers = np.unique(tasks["type"], return_inverse=True)
    names = pl.Series("task_type", [TYPE_NAMES.get(kind, NA) for kind in types.tolist()], pl.String)
    descriptions = names.to_frame().with_columns(
        op_name=pl.lit(NA), op_type=pl.lit(NA), block_num=0, mix_block_num=0
    )
    return tasks.adding(description=numbers), descriptions
