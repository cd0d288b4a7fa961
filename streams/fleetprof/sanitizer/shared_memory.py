"""Memory that one process exports and others map. A mapping's packet has no size: only the export has."""

import struct
from dataclasses import dataclass, field

from fleetprof.sanitizer.protocols import MisfitError, Protocol
from fleetprof.sanitizer.sessions import DeviceSession, Run

_EXPORT, _DESTROY, _MAP, _UNMAP = range(4)
_REPLY_TYPE = 3000
_SUCCESS, _FAILURE = 0, 1000

_Mapping = tuple[DeviceSession, int]


@dataclass
class _Export:
    owner: DeviceSession
    size: int
    mappings: set[_Mapping] = field(default_factory=set)


def _name(payload: bytes, at: int) -> bytes:
    return payload[at : at + 64].partition(b"\0")[0]


def _reply(protocol: Protocol, op: int, size: int | None) -> bytes:
    reply = struct.pack("<III", _REPLY_TYPE, op, _FAILURE if size is None else _SUCCESS)
    return reply + struct.pack("<Q", size or 0) if protocol.ipc_reply_has_size else reply


class SharedMemory:
    """Each op gives the size to reply with, or None if it failed."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._exports: dict[bytes, _Export] = {}
        self._mapped: dict[_Mapping, _Export] = {}

    def answer(self, session: DeviceSession, payload: bytes) -> bytes:
        op, address, size = struct.unpack_from("<I4xQQ", payload)
        if op == _EXPORT:
            result = self._export(_name(payload, 24), _Export(session, size))
        elif op == _DESTROY:
            result = self._destroy(_name(payload, 8))
        elif op == _MAP:
            result = self._map(_name(payload, 16), (session, address))
        elif op == _UNMAP:
            result = self._unmap((session, address))
        else:
            raise MisfitError(f"unknown IPC op {op}")
        return _reply(self._run.protocol, op, result)

    def forget(self, session: DeviceSession) -> None:
        """Others' mappings of what it exported last until they unmap them."""
        for mapping in [mapping for mapping in self._mapped if mapping[0] is session]:
            self._mapped.pop(mapping).mappings.discard(mapping)
        self._exports = {name: each for name, each in self._exports.items() if each.owner is not session}

    def _export(self, name: bytes, export: _Export) -> int | None:
        return 0 if self._exports.setdefault(name, export) is export else None

    def _destroy(self, name: bytes) -> int | None:
        if not (export := self._exports.pop(name, None)):
            return None
        while export.mappings:
            session, address = export.mappings.pop()
            session.add_mapping("free", address)
        return 0

    def _map(self, name: bytes, mapping: _Mapping) -> int | None:
        session, address = mapping
        if not (export := self._exports.get(name)):
            cause = "it maps memory that no process of this command has exported, so the size is unknown"
            self._run.report(session.place, f"{cause} and the mapping counts as lost")
            session.lose(1)
            return None
        if (earlier := self._mapped.get(mapping)) and mapping in earlier.mappings:
            return None
        self._mapped[mapping] = export
        export.mappings.add(mapping)
        session.add_mapping("malloc", address, export.size)
        return export.size

    def _unmap(self, mapping: _Mapping) -> int | None:
        if not (export := self._mapped.pop(mapping, None)):
            return None
        # Destroying the export has freed it already.
        if mapping in export.mappings:
            export.mappings.remove(mapping)
            session, address = mapping
            session.add_mapping("free", address)
        return 0
