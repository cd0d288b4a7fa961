"""The socket that the library connects to. One thread serves every connection, and never waits for one."""

import array
import os
import secrets
import selectors
import socket
import struct
import time
from collections.abc import Callable

from fleetprof.sanitizer.connection import Connection
from fleetprof.sanitizer.sessions import Process, Run
from fleetprof.sanitizer.shared_memory import SharedMemory

# The library pads the address with NULs to its full size, and an unpadded one is another address.
_ADDRESS_BYTES = 108
_CREDENTIALS = struct.Struct("iII")
_READ_BYTES = 256 * 2**10
_DESCRIPTOR_ROOM = socket.CMSG_SPACE(16 * 4)
_POLL_SECONDS = 0.05
_FLUSH_SECONDS = 1
SILENCE_SECONDS = 5
LINGER_SECONDS = 2


class Listener:
    def __init__(self, run: Run, config: bytes, uid: int, silence_seconds: float = SILENCE_SECONDS) -> None:
        self._run = run
        self._config = config
        self._uid = uid
        self._silence_seconds = silence_seconds
        self.name = f"fleetprof.{secrets.token_hex(16)}.sock"
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        self._socket.bind(f"\0{self.name}".encode().ljust(_ADDRESS_BYTES, b"\0"))
        self._socket.listen(socket.SOMAXCONN)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._socket, selectors.EVENT_READ)
        self._buffer = memoryview(bytearray(_READ_BYTES))
        self._connections: set[Connection] = set()
        self._processes: dict[object, Process] = {}
        self._shared = SharedMemory(run)
        self._flushed_at = time.monotonic()
        self.admitted = 0

    def serve(self, is_over: Callable[[], bool], linger_seconds: float = LINGER_SECONDS) -> None:
        """Once it is over, what was already sent is still read, and stragglers get a moment to finish."""
        while not is_over():
            self.poll(_POLL_SECONDS)
        deadline = time.monotonic() + linger_seconds
        while (self.poll(0) or self._connections) and time.monotonic() < deadline:
            self.poll(_POLL_SECONDS if self._connections else 0)

    def poll(self, seconds: float) -> bool:
        """True if anything came."""
        ready = self._selector.select(seconds)
        for key, _ in ready:
            if key.data:
                self._read(key.data)
            else:
                self._accept()
        if time.monotonic() - self._flushed_at >= _FLUSH_SECONDS:
            self.flush()
        return bool(ready)

    def flush(self) -> None:
        self._flushed_at = time.monotonic()
        for connection in self._connections:
            connection.answer_if_silent(self._silence_seconds)
        for key, process in list(self._processes.items()):
            if process.is_gone:
                self._end(key)
            else:
                for session in process.sessions.values():
                    session.flush()

    def close(self) -> None:
        self._socket.close()
        for connection in list(self._connections):
            self._drop(connection, still_running=True)
        self._selector.close()
        for key in list(self._processes):
            self._end(key)

    def _accept(self) -> None:
        try:
            peer, _ = self._socket.accept()
        except OSError as error:
            self._run.report("the socket", f"a connection has to wait: {error.strerror}")
            time.sleep(_POLL_SECONDS)
            return
        credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        pid, uid, _ = _CREDENTIALS.unpack(credentials)
        if uid != self._uid:
            self._run.report("the socket", f"user {uid} was refused, as only user {self._uid} may connect")
            peer.close()
            return
        peer.setblocking(False)
        # Processes outside our PID namespace all show as 0, and must not share a session.
        process = self._processes.setdefault(pid or object(), Process(self._run, pid))
        connection = Connection(peer, self._run, process, self._shared)
        self._connections.add(connection)
        self._selector.register(peer, selectors.EVENT_READ, connection)
        self.admitted += 1
        connection.send(self._config)

    def _read(self, connection: Connection) -> None:
        try:
            size, passed, flags, _ = connection.socket.recvmsg_into([self._buffer], _DESCRIPTOR_ROOM)
        except BlockingIOError:
            return
        except OSError:
            # A client that ends with our config unread resets the connection, after its last byte.
            size, passed, flags = 0, [], 0
        descriptors = [
            fd for _, kind, data in passed if kind == socket.SCM_RIGHTS for fd in array.array("i", data)
        ]
        for descriptor in descriptors:
            os.close(descriptor)
        if size:
            connection.take(self._buffer[:size], len(descriptors) or int(flags & socket.MSG_CTRUNC.value > 0))
        else:
            self._drop(connection)

    def _drop(self, connection: Connection, still_running: bool = False) -> None:
        self._selector.unregister(connection.socket)
        self._connections.remove(connection)
        connection.close(still_running)

    def _end(self, key: object) -> None:
        for session in self._processes.pop(key).sessions.values():
            self._shared.forget(session)
            session.end()
