"""A synthetic fleet, seen as the frames that its collectors would send."""

from collections.abc import Iterator

from fleetprof.records.columns import Records
from fleetprof.records.frame import Frame
from fleetprof.records.framing import Framer
from fleetprof.simulate.faults import Faults
from fleetprof.simulate.launches import Collectives, Launches
from fleetprof.simulate.leak import Leak
from fleetprof.simulate.memory import Memory
from fleetprof.simulate.pmu import Counters
from fleetprof.simulate.program import Program
from fleetprof.simulate.run import Run
from fleetprof.simulate.spec import Fault, FleetSpec
from fleetprof.simulate.timeline import Timeline

__all__ = ["Fault", "Fleet", "FleetSpec"]

# Raise the number when the same spec would give other records.
_FORMAT = "simulator/1"
# A longer stretch is flushed in pieces, which bounds memory.
_MOST_TASKS_A_FLUSH, _MOST_TASKS_A_DEVICE = 4_000_000, 250_000


class Fleet:
    """Frames are made as they are asked for: exhaust each iterator before the next call.

    With `origin_ns` it goes on with a job that began then, such as one that `history.fill` has written.
    """

    def __init__(
        self, spec: FleetSpec, start_ns: int, for_wire: bool = True, origin_ns: int | None = None
    ) -> None:
        self.spec = spec
        self.now_ns = start_ns
        # Executions in the frames given so far.
        self.tasks = 0
        program = Program(spec)
        self.rate = program.rate
        self._for_wire = for_wire
        self._faults = Faults(spec, program, start_ns if origin_ns is None else origin_ns)
        self._begin_run()

    def _begin_run(self) -> None:
        self._run = run = Run(self.spec, self._faults, self.now_ns)
        self._launches = Launches(run, self.spec)
        self._collectives = Collectives(self.spec, run.program)
        self._timeline = Timeline(run, self.now_ns)
        self._counters = Counters(run.program) if self.spec.pmu else None
        self._memory = Memory(run.program) if self.spec.memory else None
        self._leak = Leak(run)
        # No key ever gets a second task info.
        self._framers = [
            Framer(source, session, _FORMAT, order_matters=False, for_wire=self._for_wire)
            for source, session in zip(run.sources, run.sessions, strict=True)
        ]

    def advance(self, seconds: float) -> Iterator[Frame]:
        """Each device's frames for all that ends in the next stretch of simulated time."""
        until_ns = self.now_ns + round(seconds * 1e9)
        tasks_a_device = min(_MOST_TASKS_A_FLUSH / self.spec.devices, _MOST_TASKS_A_DEVICE)
        while self.now_ns < until_ns:
            if self.now_ns == self._run.end_ns:
                yield from (framer.end() for framer in self._framers)
                self._begin_run()
            silent = self._faults.silent(self.now_ns)
            self.now_ns = min(
                until_ns, self._run.end_ns, self.now_ns + round(tasks_a_device / self.rate * 1e9)
            )
            self._timeline.draw(self.now_ns)
            self._collectives.describe(self._timeline.collectives)
            for rank in range(self.spec.devices):
                for frame in self._flush(rank, silent[rank]):
                    self.tasks += len(frame.records.tables.get("task", ()))
                    yield frame

    def end(self) -> Iterator[Frame]:
        """Ends every session but a silent rank's. What was still running is never reported."""
        silent = self._faults.silent(self.now_ns)
        return (framer.end() for rank, framer in enumerate(self._framers) if not silent[rank])

    def _flush(self, rank: int, silent: bool) -> Iterator[Frame]:
        queues = self._timeline.tasks, self._timeline.collectives
        tasks, collectives = (queue.take(rank, self.now_ns) for queue in queues)
        if silent:
            return iter(())
        records = Records()
        if tasks:
            records = self._launches.records(rank, tasks)
            if self._counters:
                self._counters.add(records, tasks)
            if self._memory:
                self._memory.add(records, tasks)
                self._leak.add(records, rank)
        if collectives:
            order = tasks.start_ns.searchsorted(collectives.start_ns)
            records.tables["communication"] = self._collectives.table(collectives, order)
        return self._framers[rank].cut(records, min(queue.next_start_ns(rank) for queue in queues))
