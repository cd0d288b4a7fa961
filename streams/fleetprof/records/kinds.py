"""Every kind of record and its fields. Frames, JSON parsing and the JSON Schemas derive from this."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import pyarrow as pa

Topic = Literal["tasks", "pmu", "memory"]
TOPICS: tuple[Topic, ...] = ("tasks", "pmu", "memory")

# msprof's own markers for a missing number and a missing text.
NO_ID = 2**32 - 1
NA = "N/A"

LATEST_TIME_NS = 4_102_444_800 * 10**9  # The year 2100.
LONGEST_SPAN_NS = 24 * 3600 * 10**9

MAX_ID_BYTES = 256
MAX_NAME_BYTES = 16_384
MAX_TENSOR_BYTES = 65_536
MAX_METRICS = 256
MAX_LABELS = 64
MAX_LABEL_BYTES = 1024

SUMMARY_KINDS = ("op", "communication", "pmu", "busy", "tally")

REQUIRED: Any = object()


@dataclass(frozen=True)
class Field:
    name: str
    type: pa.DataType
    doc: str
    default: Any = REQUIRED
    # The greatest value of a number, the most bytes of a text, or the most items of a list.
    limit: int | None = None
    choices: tuple[str, ...] = ()
    # Many records repeat a shared field, so it is kept once for each distinct combination.
    shared: bool = False

    @property
    def required(self) -> bool:
        return self.default is REQUIRED


@dataclass(frozen=True)
class Kind:
    name: str
    topic: Topic
    doc: str
    fields: tuple[Field, ...]

    @cached_property
    def shared_fields(self) -> tuple[Field, ...]:
        return tuple(field for field in self.fields if field.shared)

    @cached_property
    def schema(self) -> pa.Schema:
        """Own fields, then `order` (place among the source's records) and `shared` (a row number)."""
        own = [(field.name, field.type) for field in self.fields if not field.shared]
        pointer = [("shared", pa.uint32())] if self.shared_fields else []
        return pa.schema([*own, ("order", pa.uint32()), *pointer])

    @cached_property
    def shared_schema(self) -> pa.Schema:
        return pa.schema([(field.name, field.type) for field in self.shared_fields])


def _id(name: str, doc: str, default: Any = REQUIRED, shared: bool = False) -> Field:
    return Field(name, pa.uint32(), doc, default, NO_ID, shared=shared)


def _time(name: str, doc: str) -> Field:
    return Field(name, pa.int64(), f"{doc}, in nanoseconds since the Unix epoch.", limit=LATEST_TIME_NS)


def _amount(name: str, doc: str, default: Any = REQUIRED) -> Field:
    return Field(name, pa.int64(), doc, default, 2**63 - 1)


def _text(name: str, doc: str, default: Any = NA, limit: int = MAX_ID_BYTES, shared: bool = False) -> Field:
    return Field(name, pa.large_string(), doc, default, limit, shared=shared)


def _tensors(side: str) -> tuple[Field, ...]:
    docs = {
        "shapes": "dimensions joined by `,` and tensors by `;`",
        "dtypes": "data types joined by `;`",
        "formats": "formats joined by `;`",
    }
    return tuple(
        _text(f"{side}_{part}", f"The {side} tensors' {doc}.", limit=MAX_TENSOR_BYTES, shared=True)
        for part, doc in docs.items()
    )


SOURCE_FIELDS = (
    _text("host", "The machine that holds the device.", REQUIRED),
    Field("device", pa.uint32(), "The device's number on its host.", limit=2**16 - 1),
    _text("session", "One profiling run of one process. Task keys mean nothing outside it.", REQUIRED),
)

_KEY = (
    _id("stream", "The stream id."),
    _id("task", "The task id on that stream."),
    _id("batch", "How often the stream's task ids have wrapped.", 0),
    _id("context", "The subtask of an FFTS+ or MIX task. No context is not context 0.", NO_ID),
)
KEY_COLUMNS = tuple(field.name for field in _KEY)

_SPAN = (_time("start_ns", "The start"), _time("end_ns", "The end"))
_MODEL_ID_DOC = "The graph that this belongs to, if any."

SESSION = Kind(
    "session",
    "tasks",
    "Describes a session. Send it before the session's other records.",
    (
        _text("workload", "The job that the session belongs to.", "unassigned"),
        _text("chip", "The chip, such as Ascend910B.", None),
        _id("rank", "The process's rank in its job.", None),
        Field("labels", pa.map_(pa.string(), pa.string()), "Versions and other context.", None, MAX_LABELS),
        Field("pmu", pa.bool_(), "Whether `pmu` records follow, so that tasks wait for theirs.", False),
    ),
)

TASK_INFO = Kind(
    "task_info",
    "tasks",
    "The host's description of a task. It serves any number of executions until its session ends.",
    (
        *_KEY,
        Field("reusable", pa.bool_(), "False drops it once it is used, which keeps state small.", True),
        _text("op_name", "The kernel's name.", REQUIRED, MAX_NAME_BYTES, shared=True),
        _text("op_type", "The op type, or `N/A`.", REQUIRED, MAX_NAME_BYTES, shared=True),
        _text("task_type", "The core type, such as AI_CORE or MIX_AIC, or `N/A`.", REQUIRED, shared=True),
        _text("op_state", "`static` or `dynamic`.", shared=True),
        _id("model_id", _MODEL_ID_DOC, NO_ID, shared=True),
        _id("block_num", "Blocks on the main core kind.", 0, shared=True),
        _id("mix_block_num", "Blocks on the other core kind of a MIX kernel.", 0, shared=True),
        _text("hf32", "`YES` or `NO`: whether the op may use HF32.", shared=True),
        *_tensors("input"),
        *_tensors("output"),
    ),
)

TASK = Kind("task", "tasks", "One execution of a task on the device.", (*_KEY, *_SPAN))

COMMUNICATION = Kind(
    "communication",
    "tasks",
    "One collective or point-to-point op, from its first device task to its last.",
    (
        _text("op_name", "Such as hcom_allReduce__586_0_1.", REQUIRED, MAX_NAME_BYTES),
        _text("op_type", "Such as hcom_allReduce_, or `N/A`.", REQUIRED, MAX_NAME_BYTES),
        *_SPAN,
        _id("model_id", _MODEL_ID_DOC, NO_ID),
        _text("group", "The communication group."),
        _amount("count", "Elements moved.", None),
        _text("dtype", "Their data type."),
        _text("algorithm", "The algorithm."),
    ),
)

PMU = Kind(
    "pmu",
    "pmu",
    "Hardware counters. They belong to the execution of this key whose span contains `end_ns`.",
    (
        *_KEY,
        _time("end_ns", "When counting stopped"),
        _text("metrics", "msprof's column names, joined by `,`.", REQUIRED, MAX_NAME_BYTES, shared=True),
        Field("values", pa.list_(pa.float64()), "A value or null for each metric.", limit=MAX_METRICS),
    ),
)

MEMORY_EVENT = Kind(
    "memory_event",
    "memory",
    "An allocation, a release or an access.",
    (
        _time("time_ns", "When it happened"),
        Field("op", pa.large_string(), "What happened.", choices=("malloc", "free", "load", "store")),
        Field("address", pa.uint64(), "The first byte.", limit=2**64 - 1),
        _amount("size", "Bytes.", 0),
        _text("origin", "The layer that reported it: RT, ACL, HAL, EXTRA and so on.", "RT"),
        _text(
            "purpose", "What the block is for, such as INPUT, TILING, SECTION or HCCL_MC2_CONTEXT.", "DEFAULT"
        ),
        _text("owner", "The op or module that asked for the block.", limit=MAX_LABEL_BYTES),
        Field("midway", pa.bool_(), "True says that earlier blocks may never have been reported.", False),
    ),
)

MEMORY_SAMPLE = Kind(
    "memory_sample",
    "memory",
    "What one component holds at one moment.",
    (
        _time("time_ns", "When it was taken"),
        _text("component", "Such as PTA, GE or APP. Components may overlap.", REQUIRED),
        _amount("allocated_bytes", "Bytes in use.", None),
        _amount("reserved_bytes", "Bytes taken from the device.", None),
        _amount("capacity_bytes", "Bytes that the device has.", None),
    ),
)

BUFFER_REPORT = Kind(
    "buffer_report",
    "memory",
    "How much of a device-side record buffer's input fitted into it.",
    (
        _time("time_ns", "When it was read"),
        _amount("attempted_records", "Records that the kernel tried to write."),
        _amount("stored_records", "Records that fitted."),
        _amount("attempted_bytes", "Bytes that the kernel tried to write.", None),
        _amount("stored_bytes", "Bytes that fitted.", None),
        _text("architecture", "Such as dav-c220-vec."),
    ),
)

SUMMARY = Kind(
    "summary",
    "tasks",
    "Result rows that a collector has computed in place of sending tasks and PMU records.",
    (
        Field("rows_kind", pa.large_string(), "Their kind.", choices=SUMMARY_KINDS),
        _text(
            "rows", "The rows as JSON lines, without the columns that name their source.", REQUIRED, 800_000
        ),
    ),
)

SESSION_END = Kind("session_end", "tasks", "Ends a session, and frees its task infos.", ())

# Kinds that travel as columns. Where two records have the same `order`, the earlier kind comes first.
TABLE_KINDS = {
    kind.name: kind
    for kind in (TASK_INFO, TASK, COMMUNICATION, SUMMARY, PMU, MEMORY_EVENT, MEMORY_SAMPLE, BUFFER_REPORT)
}
KINDS = {SESSION.name: SESSION, **TABLE_KINDS, SESSION_END.name: SESSION_END}
