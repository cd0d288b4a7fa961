"""The library's side of the socket, built from its byte layouts. It imports nothing of fleetprof's."""

import os
import socket
import struct
from typing import NamedTuple

MALLOC, FREE, STRIDED_COPY, LOAD, STORE = range(5)
BYPASS, HAL, RT, ACL, EXTRA = range(5)
AICPU, AIVEC, AICUBE, MIX = range(4)
ASCEND_910B3 = 4


class Version(NamedTuple):
    config: str
    config_bytes: int
    head: str
    global_head: int
    total_at: int
    block_head: int
    ipc_reply: str


_AUGUST = "<15?xh2xIB256s2048s256s3xI"
VERSIONS = {
    "26.0": Version("<11?xh2xIB256s2048s256s3x", 2584, "<I", 38528, 24, 128, "<III"),
    "26.1": Version("<12?h2xIB256s2048s256s3xI", 2588, "<I", 55424, 24, 192, "<III"),
    "2026-08": Version(_AUGUST, 2592, "<I", 55424, 32, 192, "<III"),
    "ordered": Version(_AUGUST, 2592, "<IIQ", 55424, 32, 192, "<IIIQ"),
}


class Packets:
    def __init__(self, version):
        self.version = VERSIONS[version]
        self._order = 0

    def packet(self, number, payload):
        self._order += 1
        more = (0, self._order) if self.version.head == "<IIQ" else ()
        return struct.pack(self.version.head, number, *more) + payload

    def blob(self, number, body, length=None):
        return self.packet(number, struct.pack("<Q", len(body) if length is None else length) + body)

    def device(self, number, device_type=ASCEND_910B3):
        return self.packet(0, struct.pack("<IIIi", device_type, 0, 0, number))

    def memory(self, op, address, size=0, origin=RT, purpose=0):
        return self.packet(1000, struct.pack("<IBB2x5Q", op, origin, purpose, 0xBAD, address, size, 7, 9))

    def kernel(self, kernel_type, blocks=1):
        name = b"add\0garbage"
        return self.packet(1, struct.pack("<QIB??2048sx", 0x1000, blocks, kernel_type, True, False, name))

    def buffer(self, total, records=(0, 0), sizes=(0, 0)):
        """Each pair is what was attempted, then what was stored."""
        head = bytearray(b"\x5a" * 8).ljust(self.version.global_head, b"\0")
        struct.pack_into("<I", head, 24, 32)  # The guard size, where the total has moved on.
        struct.pack_into("<Q", head, self.version.total_at, total)
        block_head = struct.pack("<4Q", *records, *sizes).ljust(self.version.block_head, b"\0")
        return self.blob(1001, bytes(head) + block_head + b"\xe8" * sizes[1])

    def _ipc(self, op, layout, *values):
        return self.packet(1002, struct.pack("<I4x80s", op, struct.pack(layout, *values)))

    def export(self, name, address, size):
        return self._ipc(0, "<QQ64s", address, size, name + b"\0junk")

    def destroy(self, name):
        return self._ipc(1, "<64s", name)

    def map(self, name, address):
        return self._ipc(2, "<Q64s", address, name)

    def unmap(self, address):
        return self._ipc(3, "<Q", address)


class Client(Packets):
    def __init__(self, version, name=None):
        super().__init__(version)
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        self.socket.settimeout(30)
        self.socket.connect(f"\0{name or os.environ['MSOP_SOCKET_PATH']}".encode().ljust(108, b"\0"))

    def send(self, *packets):
        self.socket.sendall(b"".join(packets))
        return self

    def _receive(self, layout):
        return struct.unpack(layout, self.socket.recv(4096))

    def config(self):
        return self._receive(self.version.config)

    def ipc_reply(self):
        return self._receive(self.version.ipc_reply)

    def launch_reply(self):
        return self._receive("<III")

    def close(self):
        self.socket.close()
