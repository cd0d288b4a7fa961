"""What ran on one device: its task log's starts and ends, paired."""

import numpy as np

from fleetprof.engine.arrays import Array, Columns
from fleetprof.sources.raw.layouts import SCHEDULER_LOG, TASK_LOG, Layout
from fleetprof.sources.raw.lookups import (
    NOWHERE,
    at,
    in_order,
    is_subtask,
    last_up_to,
    latest,
    stream_of,
    task_key,
)
from fleetprof.sources.raw.remarks import Remarks
from fleetprof.sources.raw.slices import Slices, fields_of
from fleetprof.wording import plural

_START, _END, _SUBTASK_START, _SUBTASK_END, _ACCELERATOR_PMU = 0, 1, 34, 35, 26
_PLACEHOLDER, _EVENT_RECORD = 3, 4
_FLIP_TAG = 0x0E

# A task's `type` is that of its queue entry. A subtask's is its own type plus this.
_SUBTASK = 64
# What runs a kernel: AI core, AI CPU and vector core entries, and AIC, AIV, MIX and AI CPU subtasks.
KERNEL_TYPES = (0, 1, 2, *(_SUBTASK + kind for kind in (0, 1, 6, 7, 12)))
TYPE_NAMES = {
    0: "AI_CORE",
    1: "AI_CPU",
    2: "AIV_SQE",
    3: "PLACE_HOLDER_SQE",
    4: "EVENT_RECORD_SQE",
    5: "EVENT_WAIT_SQE",
    6: "NOTIFY_RECORD_SQE",
    7: "NOTIFY_WAIT_SQE",
    8: "WRITE_VALUE_SQE",
    11: "SDMA_SQE",
    15: "DSA_SQE",
}


def stream_and_task(records: Array, expanded: bool, plain: Array | bool = False) -> tuple[Array, Array]:
    """The two words swap some of their bits, by flags in the first. `plain` records never do."""
    stream, task = records["stream_word"].copy(), records["task_word"].copy()
    if expanded:
        swapped = (stream >= 0x8000) & ~np.asarray(plain)
        ids = np.where(swapped, task, stream) & 0x7FFF
        return ids, np.where(swapped, stream & 0x7FFF | task & 0x8000, task)
    if not (stream & 0x3000).any():
        return stream & 0x7FF, task
    extended, swapped = stream & 0x1000 != 0, stream & 0x3000 == 0x2000
    tasks = np.select(
        [extended, swapped], [task & 0x1FFF | stream & 0xE000, stream & 0xFFF | task & 0xF000], task
    )
    return np.where(swapped, task, stream) & 0x7FF, tasks


def of_known_types(
    log: Columns, layout: Layout, used: list[int], ignored: list[int], remarks: Remarks
) -> Columns:
    """Reports what the records' `head` words reveal, and keeps those of the used types."""
    types = log["head"].astype("u1") & 0x3F
    # Each record counts on from the last, modulo 16.
    jumps = np.count_nonzero(np.diff(log["head"] >> 6) & 0xF != 1)
    remarks.count(f"places where {layout.name} skips records, which the device dropped", jumps)
    keep = np.isin(types, used, kind="table")
    if len(unknown := types[~keep][~np.isin(types[~keep], ignored)]):
        listed = ", ".join(map(str, np.unique(unknown)))
        remarks.gaps.add(f"{layout.name} has {plural(len(unknown), 'record')} of unknown type ({listed})")
    return log.where(keep)


def read_tasks(slices: Slices, expanded: bool, remarks: Remarks) -> Columns:
    """`key`, `start` and `end` ticks, and `type`, in order of start."""

    def decode(records: Array, _: bool) -> Columns:
        head = records["head"].copy()
        types = (head >> 10).astype("u1")
        subtasks = head & 0x3F >= _SUBTASK_START
        plain = ~subtasks & ((types == _PLACEHOLDER) | (types == _EVENT_RECORD))
        contexts = None
        if subtasks.any():
            contexts = np.where(subtasks, records["subtask"].astype("u4"), 2**16)
            types = np.where(subtasks, np.minimum(records["subtask_type"], 63) + _SUBTASK, types)
        key = task_key(*stream_and_task(records, expanded, plain), contexts)
        return Columns(head=head, key=key, tick=records["tick"], type=types)

    used = [_START, _END, _SUBTASK_START, _SUBTASK_END]
    log = of_known_types(slices.read(TASK_LOG, decode), TASK_LOG, used, [_ACCELERATOR_PMU], remarks)
    tasks = _paired(in_order(log, "tick"))
    tasks = tasks.where(~_spans_another(tasks))
    remarks.count(
        "starts and ends of tasks that are left out, as the other is lost", len(log) - 2 * len(tasks)
    )
    return tasks


def _paired(log: Columns) -> Columns:
    """Each start with the first end of its key that comes before that key's next start."""
    is_end = (log["head"] & 1).astype(bool)
    starts, ends = np.flatnonzero(~is_end), np.flatnonzero(is_end)
    keys = log["key"][starts]
    # Of the records before the n-th end, all but n are starts.
    owners = last_up_to(keys, log["key"][ends], ends - np.arange(1, len(ends) + 1))
    # The spare last place takes the ends that have no start.
    first_end = np.full(len(starts) + 1, len(log))
    np.minimum.at(first_end, owners, ends)
    tasks = Columns(key=keys, start=log["tick"][starts], end=first_end[:-1], type=log["type"][starts])
    tasks = tasks.where(tasks["end"] < len(log))
    return tasks.adding(end=log["tick"][tasks["end"]])


def _spans_another(tasks: Columns) -> Array:
    """A stream runs one task at a time, so a span around another task's is two runs of one id.

    That is left when the first one's end and the second one's start are both lost.
    """
    streams = stream_of(tasks["key"])
    suspects = np.flatnonzero(tasks["end"][:-1] > tasks["start"][1:])
    spanning = np.zeros(len(tasks), bool)
    if len(suspects):
        whole = in_order(tasks.adding(stream=streams).where(~is_subtask(tasks["key"])), "end")
        inner = latest(whole["stream"], whole["end"], streams[suspects], tasks["end"][suspects] - 1)
        spanning[suspects] = (inner != NOWHERE) & (at(whole["start"], inner, 0) > tasks["start"][suspects])
    return spanning


def read_flips(slices: Slices, expanded: bool) -> Columns:
    def decode(records: Array, _: bool) -> Columns:
        flips = records[records["tag"] == _FLIP_TAG]
        stream = flips["stream"] & (0x7FFF if expanded else 0x7FF)
        return fields_of(flips, "task", "flip").adding(stream=stream, time=flips["tick"])

    return slices.read(SCHEDULER_LOG, decode)
