"""The library's packets, and what differs between its versions. Nothing on the wire names the version."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum

DEFAULT_BUFFER_MB = 100
MAX_BUFFER_MB = 8192
MEMORY_TYPE = 1000
MEMORY_RECORD_BYTES = 48

_ALL_BLOCKS = -1
_GUARD_BYTES = 32
# The library has no switch for instrumentation, only a filter on kernel names.
_NO_KERNEL = b"fleetprof_matches_no_kernel"
# defaultCheck, memCheck and registerCheck, which is the stock tool's plain memcheck.
_SWITCHES_ON = (0, 1, 5)


class MisfitError(Exception):
    """The stream does not follow the chosen version's layout."""


class Packet(Enum):
    """Each has a label and the bytes of its payload. None means a u64 length, then that many bytes."""

    DEVICE = "device summary", 16
    KERNEL = "kernel summary", 2064
    BINARY = "kernel binary", None
    LOG = "log line", None
    MEMORY = "memory record", MEMORY_RECORD_BYTES
    BUFFER = "record buffer", None
    IPC = "IPC record", 88
    PERMISSION = "region permission", 24
    HEAP_HOOK = "heap hook record", 296
    GUARD = "guard zone record", 32
    PEER_ACCESS = "peer access record", 12
    PEER_MAPPING = "peer mapping", 48

    def __init__(self, label: str, size: int | None) -> None:
        self.label = label
        self.size = size


_FIRST_TYPES = {
    0: Packet.DEVICE,
    1: Packet.KERNEL,
    2: Packet.BINARY,
    3: Packet.LOG,
    MEMORY_TYPE: Packet.MEMORY,
    1001: Packet.BUFFER,
    1002: Packet.IPC,
}


@dataclass(frozen=True)
class Protocol:
    name: str
    packets: Mapping[int, Packet]
    config_switches: int
    config_has_guard: bool
    # A record buffer starts with a global head, which holds the launch's number of buffers, then its own.
    global_head_bytes: int
    buffer_count_at: int
    block_head_bytes: int
    head_bytes: int = 4
    type_of_310p: int = 7
    passes_binaries: bool = False
    ipc_reply_has_size: bool = False

    def config(self, kernels: bool, buffer_mb: int) -> bytes:
        """The library takes it only if its size is exactly the one it was built with."""
        switches = bytes(number in _SWITCHES_ON for number in range(self.config_switches))
        # Native alignment, which is the same on x86-64 and aarch64, pads as the library's compiler did.
        layout = f"@{len(switches)}shIB256s2048s256s{'I' if self.config_has_guard else '0I'}"
        guard = [_GUARD_BYTES] if self.config_has_guard else []
        name_filter = b"" if kernels else _NO_KERNEL
        return struct.pack(layout, switches, _ALL_BLOCKS, buffer_mb, 0, b"", name_filter, b"", *guard)


_26_0 = Protocol(
    "26.0",
    _FIRST_TYPES | {1003: Packet.HEAP_HOOK},
    config_switches=11,
    config_has_guard=False,
    global_head_bytes=38_528,
    buffer_count_at=24,
    block_head_bytes=128,
)
_26_1 = Protocol(
    "26.1",
    _FIRST_TYPES | {1003: Packet.PERMISSION, 1004: Packet.HEAP_HOOK, 1005: Packet.GUARD},
    config_switches=12,
    config_has_guard=True,
    global_head_bytes=55_424,
    buffer_count_at=24,
    block_head_bytes=192,
)
_AUGUST_2026 = replace(_26_1, name="2026-08", config_switches=15, buffer_count_at=32)
_ORDERED = replace(
    _AUGUST_2026,
    name="ordered",
    packets={**_26_1.packets, 1006: Packet.PEER_ACCESS, 1007: Packet.PEER_MAPPING},
    head_bytes=16,
    type_of_310p=8,
    passes_binaries=True,
    ipc_reply_has_size=True,
)

PROTOCOLS = {protocol.name: protocol for protocol in (_26_0, _26_1, _AUGUST_2026, _ORDERED)}
