"""Turns the library's host memory records into `memory_event` rows, many at a time."""

from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

from fleetprof.engine.arrays import Array
from fleetprof.sanitizer.protocols import MEMORY_RECORD_BYTES

# In the library's numbering. Its op 2 is a strided copy, which no single range describes.
_OPS = pl.Series(["malloc", "free", None, "load", "store"])
_STRIDED_COPY = 2
_ORIGINS = pl.Series(["BYPASS", "HAL", "RT", "ACL", "EXTRA", "MANUAL", "MSTX_HEAP", "MSTX_REGION"])
_PURPOSES = pl.Series(
    [
        "DEFAULT",
        "INPUT",
        "TILING",
        "DOUBLE_PTR",
        "HCCL_MC2_CONTEXT",
        "SECTION",
        "IPC_MEMORY",
        "OVERFLOW_ADDR",
        "PARA_BASE",
        "UNKNOWN",
    ]
)
_FIELDS = {
    "op": ("<u4", 0),
    "origin": ("u1", 4),
    "purpose": ("u1", 5),
    "address": ("<u8", 16),
    "size": ("<u8", 24),
}


class Decoded(NamedTuple):
    rows: pl.DataFrame
    strided_copies: int
    unreadable: int


@cache
def packet_layout(head_bytes: int) -> np.dtype[np.void]:
    return np.dtype(
        {
            "names": list(_FIELDS),
            "formats": [form for form, _ in _FIELDS.values()],
            "offsets": [head_bytes + offset for _, offset in _FIELDS.values()],
            "itemsize": head_bytes + MEMORY_RECORD_BYTES,
        }
    )


def ipc_packet(head_bytes: int, op: str, address: int, size: int = 0) -> bytes:
    """A mapping as the packet that it amounts to, so that it keeps its place among the others."""
    record = (_OPS.index_of(op), _ORIGINS.index_of("BYPASS"), _PURPOSES.index_of("IPC_MEMORY"), address, size)
    return np.array([record], packet_layout(head_bytes)).tobytes()


def decode(packets: bytes, head_bytes: int, time_ns: Array, order: Array) -> Decoded:
    records = np.frombuffer(packets, packet_layout(head_bytes))
    readable = (records["op"] < len(_OPS)) & (records["origin"] < len(_ORIGINS)) & (records["size"] < 2**63)
    wanted = readable & (records["op"] != _STRIDED_COPY)
    rows = pl.DataFrame(
        {
            "time_ns": time_ns[wanted],
            "order": order[wanted],
            "op": _OPS.gather(records["op"][wanted]),
            "address": records["address"][wanted],
            "size": records["size"][wanted],
            "origin": _ORIGINS.gather(records["origin"][wanted]),
            "purpose": _PURPOSES.gather(np.minimum(records["purpose"][wanted], len(_PURPOSES) - 1)),
        }
    )
    unreadable = len(records) - int(readable.sum())
    return Decoded(rows, len(records) - unreadable - rows.height, unreadable)
