"""A listener that a test steps by hand, and the command as a real process."""

import os
import sys
import textwrap
from pathlib import Path

from fleetprof.collector.identity import Identity
from fleetprof.records.frame import decode_frame, encode_frame
from fleetprof.records.session import Session
from fleetprof.sanitizer.listener import Listener
from fleetprof.sanitizer.protocols import PROTOCOLS
from fleetprof.sanitizer.sessions import Run
from fleetprof.sources.context import Overrides
from tests.processes import FLEETPROF
from tests.sanitizer.stand_in import Client


def sanitize_command(*args):
    return [*FLEETPROF, "sanitize", *map(str, args)]


def loaded_library(name):
    """One that every process has anyway, and so is harmless to preload."""
    paths = (Path(line.split()[-1]) for line in Path("/proc/self/maps").read_text().splitlines())
    return next(path for path in paths if path.name.startswith((f"{name}.so", f"{name}-2")))


def script(body):
    """A command that plays a job, with the stand-in's names at hand."""
    start = f"import os, sys; sys.path.insert(0, {str(Path(__file__).parent)!r}); from stand_in import *\n"
    return [sys.executable, "-c", start + textwrap.dedent(body)]


class Rig:
    def __init__(self, version="26.1", uid=None, **settings):
        self.version, self.frames, self.problems, self._clients = version, [], [], []
        identity = Identity(Overrides(workload="job"), None, Session())
        self.run = Run(PROTOCOLS[version], "node-1", identity, self._put, self.problems.append)
        config = self.run.protocol.config(kernels=False, buffer_mb=100)
        self.listener = Listener(self.run, config, os.geteuid() if uid is None else uid, **settings)

    def _put(self, frame):
        self.frames.append(decode_frame(encode_frame(frame)))

    def connect(self, device=0, version=None, **described):
        client = Client(version or self.version, self.listener.name)
        self._clients.append(client)
        self.step()
        client.socket.recv(4096)
        if device is not None:
            self.send(client, client.device(device, **described))
        return client

    def step(self):
        while self.listener.poll(0):
            pass

    def send(self, client, *packets, piece=50_000):
        data = b"".join(packets)
        for at in range(0, len(data), piece):
            client.send(data[at : at + piece])
            self.step()
        return client

    def finish(self):
        for client in self._clients:
            client.close()
        self.listener.serve(lambda: True)
        self.listener.close()
        return self

    def _frames(self, device):
        return [frame for frame in self.frames if device in (None, frame.source.device)]

    def rows(self, kind, *columns, device=None):
        found = [frame.records.rows(kind) for frame in self._frames(device) if kind in frame.records.tables]
        return [row for rows in found for row in rows.select(columns).rows()]

    def events(self, device=None):
        return self.rows("memory_event", "op", "address", "size", "origin", "purpose", device=device)

    def lost(self):
        """As a worker counts it: what the last frames say was sent, less what came."""
        sent = sum(frame.totals["memory"] for frame in self.frames if frame.totals)
        return sent - sum(len(frame.records) for frame in self.frames)

    def said(self):
        return "\n".join(map(str, self.problems))
