"""The binary records of a capture. Ticks and stamps are read as signed, so that they can be subtracted."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

TENSOR_WORDS = 11
CONTEXTS_A_RECORD = 55
COUNTERS_A_RECORD = 8


@dataclass(frozen=True)
class Layout:
    # What its slices are called, less the device's number, `aging` or `unaging`, and the slice's number.
    name: str
    size: int
    # What the field `magic` must hold.
    magic: int | None
    # Each field's type and offset.
    fields: dict[str, tuple[str, int]]

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        formats, offsets = zip(*self.fields.values(), strict=True)
        return np.dtype(
            {"names": list(self.fields), "formats": formats, "offsets": offsets, "itemsize": self.size}
        )


_DEVICE_MAGIC, _HOST_MAGIC = 0x6BD3, 0x5A5A
_DEVICE_HEADER = {
    "head": ("<u2", 0),
    "magic": ("<u2", 2),
    "stream_word": ("<u2", 4),
    "task_word": ("<u2", 6),
    "subtask_type": ("u1", 16),
    "subtask": ("<u2", 18),
}

TASK_LOG = Layout("stars_soc.data", 64, _DEVICE_MAGIC, _DEVICE_HEADER | {"tick": ("<i8", 8)})
PMU_LOG = Layout(
    "ffts_profile.data",
    128,
    _DEVICE_MAGIC,
    _DEVICE_HEADER
    | {
        "flags": ("u1", 17),
        "core": ("<u2", 20),
        "cycles": ("<u8", 32),
        "counters": (f"({COUNTERS_A_RECORD},)<u8", 48),
        "end_tick": ("<i8", 120),
    },
)
# These records have no magic number, but each states its own size.
SCHEDULER_LOG = Layout(
    "ts_track.data",
    40,
    40,
    {
        "tag": ("u1", 1),
        "magic": ("<u2", 2),
        "tick": ("<i8", 8),
        "stream": ("<u2", 16),
        "flip": ("<u2", 18),
        "task": ("<u2", 22),
    },
)
FREQUENCY_LOG = Layout("lpmFreqConv.data", 888, None, {"count": ("<u4", 0), "samples": ("(55,2)<i8", 8)})


def _host(name: str, size: int, /, **payload: tuple[str, int]) -> Layout:
    header = {"magic": ("<u2", 0), "level": ("<u2", 2), "thread": ("<u4", 8), "stamp": ("<i8", 16)}
    return Layout(name, size, _HOST_MAGIC, header | payload)


def _tensors(count_at: int) -> dict[str, tuple[str, int]]:
    fitting = (256 - count_at - 4) // (4 * TENSOR_WORDS)
    return {"count": ("<u4", count_at), "tensors": (f"({fitting * TENSOR_WORDS},)<u4", count_at + 4)}


API_EVENT = _host(
    "api_event.data", 40, type=("<u4", 4), request=("<u4", 12), end=("<i8", 24), item=("<u8", 32)
)
STREAM_MODE = _host("compact.expand_stream_spec", 64, expanded=("u1", 24))
TASK_TRACK = _host(
    "compact.task_track",
    64,
    length=("<u4", 12),
    device=("<u2", 24),
    stream=("<u2", 26),
    task=("<u2", 28),
    flip=("<u2", 30),
    runtime_type=("<u4", 32),
    name=("<u8", 40),
    blocks=("<u2", 48),
    ratio=("u1", 52),
)
BASIC_INFO = _host(
    "compact.node_basic_info",
    64,
    name=("<u8", 24),
    task_type=("<u4", 32),
    op_type=("<u8", 36),
    blocks=("<u2", 44),
    ratio=("<u2", 46),
    hf32=("<u4", 48),
)
TENSOR_INFO = _host("additional.tensor_info", 256, name=("<u8", 24), **_tensors(32))
CONTEXT_INFO = _host(
    "additional.context_id_info",
    256,
    name=("<u8", 24),
    count=("<u4", 32),
    ids=(f"({CONTEXTS_A_RECORD},)<u4", 36),
)
CAPTURED_OP = _host(
    "additional.capture_op_info",
    256,
    device=("<u4", 28),
    stream=("<u4", 32),
    task=("<u4", 36),
    task_type=("<u4", 40),
    blocks=("<u2", 44),
    ratio=("<u2", 46),
    name=("<u8", 48),
    op_type=("<u8", 56),
    hf32=("<u4", 80),
    **_tensors(84),
)
CAPTURED_STREAM = _host(
    "compact.capture_stream_info",
    64,
    destroyed=("<u2", 24),
    stream=("<u2", 26),
    model=("<u2", 30),
    device=("<u2", 32),
)
