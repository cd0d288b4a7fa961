"""Cuts one connection's bytes into packets, wherever the reads happen to end."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from fleetprof.sanitizer.protocols import (
    MAX_BUFFER_MB,
    MEMORY_RECORD_BYTES,
    MEMORY_TYPE,
    MisfitError,
    Packet,
    Protocol,
)

_TYPE = struct.Struct("<I")
_LENGTH = struct.Struct("<Q")
# Twice the largest record buffer leaves room for its heads and SIMT data.
_MAX_BLOB_BYTES = 2 * MAX_BUFFER_MB * 2**20
_ELF = b"\x7fELF"


class Piece(NamedTuple):
    """One packet's payload; for memory records, a whole run of packets with their heads.

    Of a blob it holds only the heads that a record buffer starts with.
    """

    packet: Packet
    data: bytes
    blob_bytes: int = 0


class Splitter:
    def __init__(self, protocol: Protocol) -> None:
        self._protocol = protocol
        rest = protocol.head_bytes - _TYPE.size + MEMORY_RECORD_BYTES
        self._memory_run = re.compile(
            b"(?:%s.{%d})*+" % (re.escape(_TYPE.pack(MEMORY_TYPE)), rest), re.DOTALL
        )
        self._unread = b""
        self._received = 0
        self._descriptors = 0
        # A blob counts only once its last byte has come.
        self._blob: Piece | None = None
        self._to_skip = 0

    @property
    def is_inside_a_packet(self) -> bool:
        return bool(self._unread or self._blob)

    def split(self, chunk: bytes | memoryview, descriptors: int = 0) -> Iterator[Piece]:
        """Raises MisfitError where it cannot go on, since a packet of unknown size cannot be skipped."""
        self._received += len(chunk)
        self._descriptors += descriptors
        skipped = min(self._to_skip, len(chunk))
        self._to_skip -= skipped
        data, at = self._unread + chunk[skipped:], 0
        while not self._to_skip:
            if blob := self._blob:
                self._blob = None
                yield blob
            if not (found := self._packet_at(data, at)):
                break
            piece, end = found
            at, self._to_skip = min(end, len(data)), max(0, end - len(data))
            if self._to_skip:
                self._blob = piece
            else:
                yield piece
        self._unread = data[at:]

    def _packet_at(self, data: bytes, at: int) -> tuple[Piece, int] | None:
        """The piece and its end, which for a blob may be yet to come. None if more is needed."""
        start = at + self._protocol.head_bytes
        if start > len(data):
            return None
        (number,) = _TYPE.unpack_from(data, at)
        if not (packet := self._protocol.packets.get(number)):
            raise MisfitError(f"unknown packet type {number} at byte {self._received - len(data) + at:,}")
        if packet.size is None:
            return self._blob_at(packet, data, start)
        if start + packet.size > len(data):
            return None
        if packet is Packet.MEMORY and (run := self._memory_run.match(data, at)):
            return Piece(packet, run[0]), run.end()
        return Piece(packet, data[start : start + packet.size]), start + packet.size

    def _blob_at(self, packet: Packet, data: bytes, at: int) -> tuple[Piece, int] | None:
        protocol, start = self._protocol, at + _LENGTH.size
        if start > len(data):
            return None
        (length,) = _LENGTH.unpack_from(data, at)
        kept = protocol.global_head_bytes + protocol.block_head_bytes if packet is Packet.BUFFER else 0
        if not kept <= length <= _MAX_BLOB_BYTES:
            raise MisfitError(f"a {packet.label} of {length:,} bytes")
        if start + kept > len(data):
            return None
        # The library falls back to sending a binary inline, and one read may hold both forms.
        passed = packet is Packet.BINARY and protocol.passes_binaries and not data.startswith(_ELF, start)
        if passed and self._descriptors:
            self._descriptors -= 1
            return Piece(packet, b"", length), start
        return Piece(packet, data[start : start + kept], length), start + length
