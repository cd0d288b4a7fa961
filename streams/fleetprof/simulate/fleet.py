"""A synthetic fleet, seen as the frames that its collectors would send."""

import hashlib
from collections.abc import Iterator

import numpy as np
import orjson

from fleetprof.records.columns import Records
from fleetprof.records.frame import Frame
from fleetprof.records.framing import Framer
from fleetprof.records.session import Session, Source
from fleetprof.simulate.kernels import CHIP
from fleetprof.simulate.launches import Collectives, Launches
from fleetprof.simulate.memory import Memory
from fleetprof.simulate.pmu import Counters
from fleetprof.simulate.program import Program
from fleetprof.simulate.spec import FleetSpec
from fleetprof.simulate.timeline import Timeline

__all__ = ["Fleet", "FleetSpec"]

# Raise the number when the same spec would give other records.
_FORMAT = "simulator/1"
# A longer stretch is flushed in pieces, which bounds memory.
_MOST_TASKS_A_FLUSH, _MOST_TASKS_A_DEVICE = 4_000_000, 250_000


class Fleet:
    """Frames are made as they are asked for: exhaust each iterator before the next call."""

    def __init__(self, spec: FleetSpec, start_ns: int, for_wire: bool = True) -> None:
        self.spec = spec
        self.now_ns = start_ns
        # Executions in the frames given so far.
        self.tasks = 0
        run = hashlib.blake2b(orjson.dumps([spec, start_ns]), digest_size=8).hexdigest()
        random = np.random.default_rng(int(run, 16))
        program = Program(spec)
        self.rate = program.rate
        self._launches = Launches(spec, program, random)
        self._collectives = Collectives(spec, program)
        self._timeline = Timeline(spec, program, start_ns, random)
        self._counters = Counters(program) if spec.pmu else None
        self._memory = Memory(program) if spec.memory else None
        self._framers = [_framer(spec, rank, f"sim-{run}", for_wire) for rank in range(spec.devices)]

    def advance(self, seconds: float) -> Iterator[Frame]:
        """Each device's frames for all that ends in the next stretch of simulated time."""
        until_ns = self.now_ns + round(seconds * 1e9)
        tasks_a_device = min(_MOST_TASKS_A_FLUSH / self.spec.devices, _MOST_TASKS_A_DEVICE)
        while self.now_ns < until_ns:
            self.now_ns = min(until_ns, self.now_ns + round(tasks_a_device / self.rate * 1e9))
            self._timeline.draw(self.now_ns)
            self._collectives.describe(self._timeline.collectives)
            for rank in range(self.spec.devices):
                for frame in self._flush(rank):
                    self.tasks += len(frame.records.tables.get("task", ()))
                    yield frame

    def end(self) -> Iterator[Frame]:
        """Ends every session. What was still running is never reported."""
        return (framer.end() for framer in self._framers)

    def _flush(self, rank: int) -> Iterator[Frame]:
        queues = self._timeline.tasks, self._timeline.collectives
        tasks, collectives = (queue.take(rank, self.now_ns) for queue in queues)
        records = Records()
        if tasks:
            records = self._launches.records(rank, tasks)
            if self._counters:
                self._counters.add(records, tasks)
            if self._memory:
                self._memory.add(records, tasks)
        if collectives:
            order = tasks.start_ns.searchsorted(collectives.start_ns)
            records.tables["communication"] = self._collectives.table(collectives, order)
        return self._framers[rank].cut(records, min(queue.next_start_ns(rank) for queue in queues))


def _framer(spec: FleetSpec, rank: int, session_id: str, for_wire: bool) -> Framer:
    host, device = divmod(rank, spec.devices_per_host)
    source = Source(f"{spec.host_prefix}-{host:03}", device, session_id)
    session = Session(spec.workload or f"sim-{spec.model}", CHIP, rank, {"simulated": "true"}, spec.pmu)
    # No key ever gets a second task info.
    return Framer(source, session, _FORMAT, order_matters=False, for_wire=for_wire)
