"""Follows a kernel launch's record buffers, after the last of which the job waits for a reply."""

import struct
from typing import NamedTuple

from fleetprof.sanitizer.packets import Piece
from fleetprof.sanitizer.protocols import MisfitError, Protocol

_KERNEL_TYPE_AT = 12
_COUNT = struct.Struct("<Q")
_FILL = struct.Struct("<4Q")
_REPLY = struct.Struct("<III")
_REPLY_TYPE = 3001
# 100 blocks of three sub-blocks each.
_MAX_BUFFERS = 300


class Fill(NamedTuple):
    """Named as a `buffer_report`'s fields, in the order of the buffer's head."""

    attempted_records: int
    stored_records: int
    attempted_bytes: int
    stored_bytes: int


class Launch:
    def __init__(self, protocol: Protocol, kernel_type: int = 0) -> None:
        self._protocol = protocol
        self.kernel_type = kernel_type
        self.received = 0
        self.expected = 0
        self._answered = False

    @classmethod
    def of(cls, protocol: Protocol, summary: bytes) -> "Launch":
        return cls(protocol, summary[_KERNEL_TYPE_AT])

    @property
    def is_complete(self) -> bool:
        return 0 < self.expected <= self.received

    @property
    def owes_reply(self) -> bool:
        return self.received > 0 and not self._answered

    def add(self, buffer: Piece) -> Fill:
        (expected,) = _COUNT.unpack_from(buffer.data, self._protocol.buffer_count_at)
        fill = Fill(*_FILL.unpack_from(buffer.data, self._protocol.global_head_bytes))
        if not 1 <= expected <= _MAX_BUFFERS:
            raise MisfitError(f"a launch of {expected:,} record buffers")
        room = min(fill.attempted_bytes, buffer.blob_bytes - len(buffer.data))
        if fill.stored_records > fill.attempted_records or fill.stored_bytes > room or max(fill) >= 2**63:
            raise MisfitError(f"a record buffer of {buffer.blob_bytes:,} bytes with the counts {tuple(fill)}")
        self.received, self.expected = self.received + 1, expected
        return fill

    def answer(self) -> bytes:
        self._answered = True
        return _REPLY.pack(_REPLY_TYPE, self.received, 0)
