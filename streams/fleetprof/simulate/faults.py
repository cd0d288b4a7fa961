"""What the injected faults do to a job, at any time."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fleetprof.errors import FleetprofError
from fleetprof.simulate.program import Floats, Ints, Program
from fleetprof.simulate.spec import Fault, FleetSpec

_FIRST_VERSION = "8.3"
_NEVER_NS = 2**63 - 1


class Faults:
    """Results have a row for each device and a column for each of the times given."""

    def __init__(self, spec: FleetSpec, program: Program, origin_ns: int) -> None:
        self._spec, self._program, self.origin_ns = spec, program, origin_ns
        self._targets = {
            fault: self._target(fault) for fault in spec.faults if fault.kind in ("slowdown", "fallback")
        }
        # An upgrade or a change of core takes a new process.
        restarting = [f for f in spec.faults if f.version or f.kind in ("restart", "fallback")]
        self._restarts_ns = sorted({edge for fault in restarting for edge in self._span(fault)} | {_NEVER_NS})

    def _target(self, fault: Fault) -> NDArray[np.bool_]:
        """Every signature of the op type that it names, or else the costliest that can fall back or slow."""
        kernels = self._program.kernels
        if fault.op:
            named = np.array([kernel.op_type == fault.op for kernel in kernels])
            if not named.any():
                known = ", ".join(sorted({kernel.op_type for kernel in kernels}))
                raise FleetprofError(f"the simulated model has no {fault.op}: it runs {known}")
            return named
        fits = [fault.kind == "slowdown" or kernel.task_type == "AI_VECTOR_CORE" for kernel in kernels]
        time = np.bincount(self._program.slot_kernel) * self._program.kernel_ns * fits
        return np.asarray(np.arange(len(kernels)) == time.argmax())

    def _span(self, fault: Fault) -> tuple[int, int]:
        start = self.origin_ns + round(fault.at * 1e9)
        return start, _NEVER_NS if fault.duration is None else start + round(fault.duration * 1e9)

    def _during(self, fault: Fault, times_ns: Ints | int) -> NDArray[np.bool_]:
        start, end = self._span(fault)
        return (np.asarray(times_ns) >= start) & (np.asarray(times_ns) < end)

    def _of(self, *kinds: str) -> list[Fault]:
        return [fault for fault in self._spec.faults if fault.kind in kinds]

    def _by_rank(self, kind: str, times_ns: Ints) -> Floats:
        sizes = np.zeros((self._spec.devices, len(times_ns)))
        for fault in self._of(kind):
            sizes[fault.rank] += fault.amount * self._during(fault, times_ns)
        return sizes

    def run_at(self, time_ns: int) -> tuple[int, int]:
        """When the process that runs at this time began, and when it ends."""
        began = max([self.origin_ns, *(edge for edge in self._restarts_ns if edge <= time_ns)])
        return began, next(edge for edge in self._restarts_ns if edge > time_ns)

    def labels(self, time_ns: int) -> dict[str, str]:
        upgrades = sorted((fault for fault in self._spec.faults if fault.version), key=lambda f: f.at)
        versions = [_FIRST_VERSION, *(str(f.version) for f in upgrades if self._during(f, time_ns))]
        return {"simulated": "true"} | ({"cann_version": versions[-1]} if upgrades else {})

    def program(self, time_ns: int) -> Program:
        """The job's program, with the kernels that have fallen back by then on the AI CPU."""
        kernels = self._program.kernels
        for fault in self._of("fallback"):
            if self._during(fault, time_ns):
                kernels = [
                    replace(kernel, task_type="AI_CPU") if hit else kernel
                    for kernel, hit in zip(kernels, self._targets[fault], strict=True)
                ]
        return self._program.with_kernels(kernels)

    def slowness(self, kernels: Ints, times_ns: Ints) -> Floats:
        """The factor on each kernel's duration."""
        factor = 1 + self._by_rank("slow-device", times_ns)
        for fault in self._of("slowdown", "fallback", "spike"):
            hit = self._targets[fault][kernels] if fault in self._targets else True
            factor *= 1 + fault.amount * (self._during(fault, times_ns) & hit)
        return factor

    def starvation(self, times_ns: Ints) -> Floats:
        """The share of a segment's time for which its host keeps a device waiting."""
        return self._by_rank("slow-host", times_ns)

    def silent(self, time_ns: int) -> NDArray[np.bool_]:
        return self._by_rank("silent", np.array([time_ns]))[:, 0] > 0

    def step_repeats(self, time_ns: int) -> Ints:
        """How often each step runs in a round. A mix shift favours the one with the most tokens."""
        repeats = np.ones(self._program.steps, np.int64)
        repeats[-1] += sum(round(f.amount) for f in self._of("mix-shift") if self._during(f, time_ns))
        return repeats

    def leaked_bytes(self, rank: int, times_ns: Ints, since_ns: int) -> Ints:
        """What a process that began at `since_ns` has lost."""
        leaked = np.zeros(len(times_ns))
        for fault in self._of("leak"):
            if fault.rank == rank:
                start, end = self._span(fault)
                minutes = (np.minimum(times_ns, end) - max(start, since_ns)) / 60e9
                leaked += np.maximum(minutes, 0) * fault.amount * 2**20
        return leaked.astype(np.int64)
