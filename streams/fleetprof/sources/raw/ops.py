"""The ops that the host describes: those of its nodes, and those that an aclgraph captured."""

from dataclasses import dataclass

import numpy as np

from fleetprof.engine.arrays import Array, Columns
from fleetprof.sources.raw.intervals import NODE_LEVEL, Intervals
from fleetprof.sources.raw.layouts import (
    BASIC_INFO,
    CAPTURED_OP,
    CONTEXT_INFO,
    CONTEXTS_A_RECORD,
    TENSOR_INFO,
)
from fleetprof.sources.raw.lookups import NOWHERE, at, in_order, last_of, last_up_to, task_key
from fleetprof.sources.raw.slices import Slices, fields_of
from fleetprof.sources.raw.tensors import TensorLists

# By their numbers in the records, and then two that only we use.
TASK_TYPES = (
    *(
        "AI_CORE",
        "AI_CPU",
        "AI_VECTOR_CORE",
        "WRITE_BACK",
        "MIX_AIC",
        "MIX_AIV",
        "FFTS_PLUS",
        "DSA_SQE",
        "DVPP",
    ),
    *("COMMUNICATION", "FUSION", "INVALID", "HCCL_AI_CPU", "N/A"),
)
TASK_TYPE = {name: number for number, name in enumerate(TASK_TYPES)}
# For `state` and `hf32`.
UNSTATED = 2

NO_OPS = Columns.empty(
    name="u8", op_type="u8", task_type="u1", blocks="u2", ratio="u2", hf32="u1", state="u1", tensors="u8"
)


@dataclass
class NodeOps:
    # As NO_OPS, with `node`, and in order of it.
    ops: Columns
    # For each node, the last op of it or of a node before.
    _last: Array

    def last_in(self, nodes: Array) -> Array:
        return self._if_in(at(self._last, nodes, NOWHERE), nodes)

    def named(self, nodes: Array, names: Array) -> Array:
        return self._if_in(last_up_to(self.ops["name"], names, at(self._last, nodes, NOWHERE)), nodes)

    def _if_in(self, rows: Array, nodes: Array) -> Array:
        rows[at(self.ops["node"], rows, NOWHERE) != nodes] = NOWHERE
        return rows


def _op_fields(records: Array, state: int) -> Columns:
    known = records["task_type"] <= TASK_TYPE["INVALID"]
    return fields_of(records, "name", "op_type", "blocks", "ratio").adding(
        task_type=np.where(known, records["task_type"], TASK_TYPE["N/A"]).astype("u1"),
        hf32=(records["hf32"] & 1).astype("u1"),
        state=np.full(len(records), state, "u1"),
    )


def read_tensor_records(slices: Slices, lists: TensorLists) -> Columns:
    return slices.read(
        TENSOR_INFO,
        lambda records, _: fields_of(records, "thread", "stamp", "name").adding(
            content=lists.digest(records)
        ),
    )


def read_node_ops(slices: Slices, nodes: Intervals) -> NodeOps:
    """Without their `tensors`, which `add_tensors` gives them."""

    def decode(records: Array, unaging: bool) -> Columns:
        return _op_fields(records, state=not unaging).adding(thread=records["thread"], stamp=records["stamp"])

    basics = slices.read(BASIC_INFO, decode)
    basics = basics.adding(node=nodes.around(basics))
    del basics.arrays["thread"], basics.arrays["stamp"]
    # The info of type FFTS_PLUS describes the wrapper around the node's ops.
    ops = basics.where((basics["node"] != NOWHERE) & (basics["task_type"] != TASK_TYPE["FFTS_PLUS"]))
    return NodeOps(in_order(ops, "node"), np.cumsum(np.bincount(ops["node"], minlength=len(nodes))) - 1)


def add_tensors(found: NodeOps, nodes: Intervals, records: Columns, lists: TensorLists) -> None:
    owners = found.named(nodes.around(records), records["name"])
    found.ops.arrays["tensors"] = lists.of_ops(records.adding(op=owners), len(found.ops))


def read_contexts(slices: Slices, nodes: Intervals) -> Columns:
    """A row for each subtask of a node's op: `node`, `name` and `context`, in order of node."""

    def decode(records: Array, _: bool) -> Columns:
        return fields_of(records, "thread", "stamp", "name", "count", "ids").where(
            records["level"] == NODE_LEVEL
        )

    records = slices.read(CONTEXT_INFO, decode)
    record, place = np.nonzero(np.arange(CONTEXTS_A_RECORD) < records["count"][:, None])
    rows = Columns(
        node=nodes.around(records)[record],
        name=records["name"][record],
        context=records["ids"][record, place],
    )
    return in_order(rows.where(rows["node"] != NOWHERE), "node")


def captured_key(rows: Columns) -> Array:
    """Device, stream and task in one number. The device takes the place of the context."""
    return task_key(rows["stream"], rows["task"].astype("u2"), rows["device"])


def read_captured_ops(slices: Slices, lists: TensorLists) -> Columns:
    """As NO_OPS, with `key`. A key's last row has all its tensors."""

    def decode(records: Array, _: bool) -> Columns:
        key = captured_key(fields_of(records, "device", "stream", "task"))
        return _op_fields(records, UNSTATED).adding(
            key=key, stamp=records["stamp"], content=lists.digest(records)
        )

    ops = slices.read(CAPTURED_OP, decode)
    return ops.adding(tensors=lists.of_ops(ops.adding(op=last_of(ops["key"], ops["key"])), len(ops)))
