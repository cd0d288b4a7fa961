"""One process of a simulated job, from its start or a restart to the next restart."""

import hashlib

import numpy as np
import orjson

from fleetprof.records.session import Session, Source
from fleetprof.simulate.faults import Faults
from fleetprof.simulate.kernels import CHIP
from fleetprof.simulate.noise import Noise
from fleetprof.simulate.spec import FleetSpec

TASK_IDS = 2**16


class Run:
    """Its luck depends on when the process began, and its sessions on when profiling did."""

    def __init__(self, spec: FleetSpec, faults: Faults, start_ns: int) -> None:
        self.spec, self.faults = spec, faults
        self.began_ns, self.end_ns = faults.run_at(start_ns)
        self.program = faults.program(start_ns)
        self.random = np.random.default_rng(int(_digest(spec, self.began_ns), 16))
        # Profiling begins when the process has already run for a while.
        self.first_task_ids = self.random.integers(TASK_IDS, size=spec.devices)
        self.noise = Noise(self.program, spec.devices, self.random)
        workload, labels = spec.workload or f"sim-{spec.model}", faults.labels(start_ns)
        name = f"sim-{_digest(spec, start_ns)}"
        places = [divmod(rank, spec.devices_per_host) for rank in range(spec.devices)]
        self.sources = [Source(f"{spec.host_prefix}-{host:03}", device, name) for host, device in places]
        self.sessions = [Session(workload, CHIP, rank, labels, spec.pmu) for rank in range(spec.devices)]


def _digest(spec: FleetSpec, time_ns: int) -> str:
    fields = {name: value for name, value in vars(spec).items() if value != ()}
    return hashlib.blake2b(orjson.dumps([fields, time_ns]), digest_size=8).hexdigest()
