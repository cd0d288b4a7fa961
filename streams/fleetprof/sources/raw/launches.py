"""What the host says about each task that it launched."""

from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np
import polars as pl

from fleetprof.engine.arrays import Array, Columns
from fleetprof.errors import BadInputError
from fleetprof.records.columns import distinct_rows
from fleetprof.records.kinds import NO_ID
from fleetprof.sources.raw.device_setup import DeviceSetup
from fleetprof.sources.raw.dictionaries import Dictionaries
from fleetprof.sources.raw.intervals import (
    HCCL_LEVEL,
    MODEL_LEVEL,
    NODE_LEVEL,
    RUNTIME_LEVEL,
    Intervals,
    read_intervals,
)
from fleetprof.sources.raw.lookups import NOWHERE, at, last_of, task_key
from fleetprof.sources.raw.ops import (
    NO_OPS,
    TASK_TYPE,
    UNSTATED,
    NodeOps,
    add_tensors,
    captured_key,
    read_captured_ops,
    read_contexts,
    read_node_ops,
    read_tensor_records,
)
from fleetprof.sources.raw.remarks import Remarks
from fleetprof.sources.raw.slices import MAX_RECORDS, Slices
from fleetprof.sources.raw.task_infos import spelled_out
from fleetprof.sources.raw.tensors import NO_TENSORS, TensorLists
from fleetprof.sources.raw.tracks import NO_RATIO, host_batches, model_ids, read_tracks

# In place of a description's row: the task is no kernel; or it is one, and its description is lost.
NO_KERNEL, UNDESCRIBED = -1, -2

NO_COMMUNICATION = "communication ops are not decoded from raw slices"

# The task type that a runtime type implies.
_CORE_OF = {
    "KERNEL_AICORE": "AI_CORE",
    "KERNEL_AIVEC": "AI_VECTOR_CORE",
    "KERNEL_AICPU": "AI_CPU",
    "KERNEL_MIX_AIC": "MIX_AIC",
    "KERNEL_MIX_AIV": "MIX_AIV",
    "STARS_COMMON": "DSA_SQE",
    "FFTS_PLUS": "FFTS_PLUS",
}
_NOT_COMPUTE = 255
_MOST_RUNTIME_TYPES = 2**16


@dataclass
class Launches:
    # For each device: `key`, `batch` and `description`, in order of launch.
    by_device: dict[int, Columns]
    flips: dict[int, Columns]
    descriptions: pl.DataFrame


def read_launches(
    slices: Slices, setup: DeviceSetup, devices: list[int], remarks: Remarks, pool: Executor
) -> Launches:
    node_tensors, captured_tensors = TensorLists(), TensorLists()
    tensor_records = pool.submit(read_tensor_records, slices, node_tensors)
    texts = Dictionaries(slices)
    intervals = read_intervals(slices)
    nodes, collectives = intervals[NODE_LEVEL], intervals[HCCL_LEVEL]
    if len(collectives):
        remarks.gaps.add(NO_COMMUNICATION)
    tracks, flips = read_tracks(slices)
    tracks = tracks.adding(batch=np.zeros(len(tracks), "u2"))
    for device in devices:
        if setup.has_flips and device in flips:
            own = tracks["device"] == device
            tracks["batch"][own] = host_batches(tracks.where(own), flips[device])
    tracks = tracks.adding(
        node=nodes.around(tracks),
        collective=collectives.around(tracks),
        model_id=model_ids(tracks, intervals[MODEL_LEVEL], slices),
    )
    tracks = tracks.adding(core=_cores(tracks, nodes, texts, remarks))

    node_ops = read_node_ops(slices, nodes)
    rows = _with_subtasks(tracks, read_contexts(slices, nodes), nodes, node_ops, remarks)
    add_tensors(node_ops, nodes, tensor_records.result(), node_tensors)
    ops = _with_loose_kernels(rows, node_ops.ops, read_captured_ops(slices, captured_tensors), remarks)

    kernels = rows["core"] != _NOT_COMPUTE
    for device in np.setdiff1d(np.flatnonzero(np.bincount(rows["device"][kernels])), devices):
        remarks.gaps.add(f"kernels were launched on device {device}, which has no slices")
    described = kernels & (setup.level0 | (rows["op"] != NOWHERE) | (rows["node"] == NOWHERE))
    distinct, numbers = distinct_rows(_task_infos(rows.where(described), ops, collectives, setup).to_frame())
    description = np.where(kernels, UNDESCRIBED, NO_KERNEL).astype("i4")
    description[described] = numbers.to_numpy()
    key = task_key(rows["stream"], rows["task"], rows["context"])
    table = Columns(key=key, batch=rows["batch"], description=description)
    tensors = [lists.spelled_out(setup.older_release) for lists in (node_tensors, captured_tensors)]
    return Launches(
        {device: table.where(rows["device"] == device) for device in devices},
        flips,
        spelled_out(distinct, pl.concat(tensors), texts, setup.level0, remarks),
    )


def _is(types: Array, *names: str) -> Array:
    return np.isin(types, [TASK_TYPE[name] for name in names])


def _cores(tracks: Columns, nodes: Intervals, texts: Dictionaries, remarks: Remarks) -> Array:
    """The task type that each track's runtime type implies, or _NOT_COMPUTE."""
    names = texts.type_names(RUNTIME_LEVEL)
    if not names:
        remarks.gaps.add(
            "the host's dictionary of types is missing, so kernels cannot be told from other tasks"
        )
    by_type = np.full(_MOST_RUNTIME_TYPES + 1, _NOT_COMPUTE, "u1")
    for number, name in names.items():
        if number < _MOST_RUNTIME_TYPES and (name in _CORE_OF or name.startswith("KERNEL")):
            by_type[number] = TASK_TYPE[_CORE_OF.get(name, "N/A")]
    cores: Array = by_type.take(tracks["runtime_type"], mode="clip")

    steps = [number for number, name in texts.type_names(NODE_LEVEL).items() if name == "step_info"]
    lccl = np.array(texts.hashes_starting("Lccl"), "u8")
    no_op = np.isin(nodes.rows["type"], steps) | np.isin(nodes.rows["item"], lccl)
    if no_op.any():
        cores[at(no_op, tracks["node"], False)] = _NOT_COMPUTE
    if len(lccl):
        remarks.gaps.add(NO_COMMUNICATION)
    cores[_is(cores, "FFTS_PLUS", "DSA_SQE") & (tracks["node"] == NOWHERE)] = _NOT_COMPUTE
    cores[_is(cores, "FFTS_PLUS") & (tracks["collective"] != NOWHERE)] = _NOT_COMPUTE
    return cores


def _with_subtasks(
    tracks: Columns, contexts: Columns, nodes: Intervals, node_ops: NodeOps, remarks: Remarks
) -> Columns:
    """A row for each track or, where its node lists contexts, for each of those. Adds `context` and `op`."""
    in_node = tracks["node"] != NOWHERE
    lone_mix = ~in_node & _is(tracks["core"], "MIX_AIC", "MIX_AIV")
    rows = tracks.adding(
        name=np.where(in_node, at(nodes.rows["item"], tracks["node"], 0), tracks["name"]),
        context=np.where(lone_mix, np.uint32(0), np.uint32(NO_ID)),
        op=node_ops.last_in(tracks["node"]),
    )
    if not len(contexts):
        return rows
    first, stop = (np.searchsorted(contexts["node"], tracks["node"], side) for side in ("left", "right"))
    has_subtasks = (tracks["core"] != _NOT_COMPUTE) & ~_is(tracks["core"], "AI_CPU", "DSA_SQE")
    counts = np.where(has_subtasks, stop - first, 0)
    if counts.sum() > MAX_RECORDS:
        raise BadInputError(f"the host's records describe over {MAX_RECORDS:,} subtasks")
    if counts.max(initial=0) > 1:
        remarks.unconfirmed.add("FFTS+ tasks with several subtasks")
    track = np.repeat(np.arange(len(tracks)), np.maximum(counts, 1))
    rows, subtasks = rows.take(track), np.flatnonzero(counts[track])
    own = contexts.take(np.arange(len(subtasks)) + np.repeat(first - (np.cumsum(counts) - counts), counts))
    rows["name"][subtasks], rows["context"][subtasks] = own["name"], own["context"]
    rows["op"][subtasks] = node_ops.named(own["node"], own["name"])
    return rows


def _with_loose_kernels(rows: Columns, node_ops: Columns, captured: Columns, remarks: Remarks) -> Columns:
    """Points the kernels that are in no node at what an aclgraph captured of them. Returns all the ops."""
    if len(captured):
        remarks.unconfirmed.add("aclgraph's capture records")
        loose = rows["node"] == NOWHERE
        found = last_of(captured["key"], captured_key(rows.where(loose)))
        rows["op"][loose] = np.where(found == NOWHERE, NOWHERE, found + len(node_ops))
    return Columns.concat([NO_OPS, node_ops, captured])


def _task_infos(rows: Columns, ops: Columns, collectives: Intervals, setup: DeviceSetup) -> Columns:
    """Each kernel's description, still in numbers. With no op, that is what its track says."""
    defaults = {"blocks": 0, "ratio": 0, "hf32": UNSTATED, "state": UNSTATED, "tensors": NO_TENSORS}
    from_track = {"name": rows["name"], "op_type": rows["name"], "task_type": rows["core"]}
    op = np.full(len(rows), NOWHERE) if setup.level0 else rows["op"]
    infos = {name: at(ops[name], op, default) for name, default in defaults.items()}
    for name, values in from_track.items():
        infos[name] = at(ops[name], op, 0)
        np.copyto(infos[name], values, where=op == NOWHERE)
    if setup.level0:
        infos["task_type"][:] = TASK_TYPE["N/A"]
        np.copyto(infos["name"], at(ops["name"], rows["op"], 0), where=rows["op"] != NOWHERE)
    for name in ("blocks", "ratio"):
        np.copyto(infos[name], rows[name], where=rows["ratio"] != NO_RATIO)

    types, on_cpu = infos["task_type"], _is(rows["core"], "AI_CPU")
    types[on_cpu & _is(types, "COMMUNICATION")] = TASK_TYPE["AI_CPU"]
    inside = rows["collective"] != NOWHERE
    infos["name"][inside] = collectives.rows["item"][rows["collective"][inside]]
    types[inside & on_cpu] = TASK_TYPE["HCCL_AI_CPU"]
    types[inside & _is(rows["core"], "AI_CORE")] = TASK_TYPE["COMMUNICATION"]
    return Columns(**infos, model_id=rows["model_id"])
