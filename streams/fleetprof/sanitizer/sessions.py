"""One session for each process and device: holds its records for a moment, then frames them."""

import time
import uuid
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from fleetprof.collector.identity import Identity
from fleetprof.errors import Problem
from fleetprof.records.columns import Records
from fleetprof.records.frame import Frame
from fleetprof.records.framing import Framer
from fleetprof.records.session import Session, Source
from fleetprof.sanitizer.host_records import decode, ipc_packet, packet_layout
from fleetprof.sanitizer.launches import Fill
from fleetprof.sanitizer.protocols import Protocol

_MAX_HELD_RECORDS = 48_000
_REPORT_COLUMNS = ("time_ns", "order", "architecture", *Fill._fields)


@dataclass
class Totals:
    sessions: int = 0
    records: int = 0
    lost: int = 0
    # What no kind of record can hold, by its label.
    passed_over: Counter[str] = field(default_factory=Counter)


@dataclass
class Run:
    """What all of a command's sessions share. `put` must never wait."""

    protocol: Protocol
    host: str
    identity: Identity
    put: Callable[[Frame], None]
    on_problem: Callable[[Problem], None]
    totals: Totals = field(default_factory=Totals)
    _reported: set[Problem] = field(default_factory=set)

    def report(self, place: str, cause: str, rejected: bool = True) -> None:
        """Each only once, as a job may repeat a fault with every launch."""
        if (problem := Problem(place, cause, rejected)) not in self._reported:
            self._reported.add(problem)
            # The job may outlast its terminal, and must still be answered.
            with suppress(OSError):
                self.on_problem(problem)

    def report_misfit(self, place: str, what: str) -> None:
        self.report(
            place, f"{what}. Most likely --protocol {self.protocol.name} is not the library's version"
        )


class DeviceSession:
    """Without a framer it stands for a device that is not named yet, and only counts what it is given."""

    def __init__(self, run: Run, place: str, framer: Framer | None = None) -> None:
        self._run = run
        self._framer = framer
        self.place = place
        self.chip = framer.session.chip if framer else None
        self.is_named = framer is not None
        self._packet_bytes = packet_layout(run.protocol.head_bytes).itemsize
        self._packets: list[bytes] = []
        self._arrivals_ns: list[int] = []
        self._reports: list[tuple[int | str, ...]] = []
        self._held = 0
        self.lost = 0

    def add_packets(self, packets: bytes) -> None:
        count = len(packets) // self._packet_bytes
        if not self._framer:
            self.lose(count)
            return
        self._packets.append(packets)
        self._arrivals_ns.append(time.time_ns())
        self._hold(count)

    def add_mapping(self, op: str, address: int, size: int = 0) -> None:
        self.add_packets(ipc_packet(self._run.protocol.head_bytes, op, address, size))

    def add_report(self, architecture: str, fill: Fill) -> None:
        if not self._framer:
            self.lose(1)
            return
        self._reports.append((time.time_ns(), self._held, architecture, *fill))
        self._hold(1)

    def lose(self, count: int) -> None:
        """Leaves a gap in the record numbers, here, which the fleet counts as lost."""
        self._run.totals.lost += count
        self.leave_gap(count)

    def leave_gap(self, count: int) -> None:
        self.lost += count
        if self._framer and count:
            self.flush()
            self._run.put(self._framer.skip("memory", count))

    def _hold(self, count: int) -> None:
        self._held += count
        if self._held >= _MAX_HELD_RECORDS:
            self.flush()

    def flush(self) -> None:
        if not self._held or not self._framer:
            return
        reports = pl.DataFrame(self._reports, _REPORT_COLUMNS, orient="row")
        counts = [len(packets) // self._packet_bytes for packets in self._packets]
        time_ns = np.repeat(np.array(self._arrivals_ns, "i8"), counts)
        order = np.delete(np.arange(self._held, dtype="u4"), reports["order"].to_list())
        events = decode(b"".join(self._packets), self._run.protocol.head_bytes, time_ns, order)
        self._packets, self._arrivals_ns, self._reports, self._held = [], [], [], 0

        records = Records.of(memory_event=events.rows, buffer_report=reports.cast({"order": pl.UInt32}))
        for frame in self._framer.cut(records):
            self._run.put(frame)
        self._run.totals.records += len(records)
        self._run.totals.passed_over += Counter({"strided copy": events.strided_copies})
        if events.unreadable:
            self._run.report_misfit(
                self.place, "memory records have an unknown op or origin, or an absurd size"
            )
            self.lose(events.unreadable)

    def end(self) -> None:
        self.flush()
        if self._framer:
            self._run.put(self._framer.end())


class Process:
    """Its sessions outlast a connection, since it may let go of a device and take it again."""

    def __init__(self, run: Run, pid: int) -> None:
        self._run = run
        self._pid = pid
        self._id = uuid.uuid4().hex[:16]
        self.place = f"process {pid}"
        self.connections = 0
        self.sessions: dict[int, DeviceSession] = {}

    @property
    def is_gone(self) -> bool:
        return not self.connections and not Path(f"/proc/{self._pid}").exists()

    def session(self, device: int, chip: str | None) -> DeviceSession:
        if device not in self.sessions:
            run = self._run
            about = run.identity.session(Session(chip=chip))
            framer = Framer(Source(run.host, device, f"{self._pid}-{self._id}"), about, "sanitizer:1")
            self.sessions[device] = DeviceSession(run, f"{self.place}, device {device}", framer)
            run.totals.sessions += 1
        return self.sessions[device]
