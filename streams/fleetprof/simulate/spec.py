"""What to simulate."""

from dataclasses import dataclass
from typing import Literal

FEWEST_SIGNATURES = 20

# Each kind's usual size. A leak's is in MiB a minute, a mix shift's in extra steps a round, and the others'
# are shares of the time: 0.1 is 10% more.
FAULT_SIZES = {
    "slowdown": 0.12,
    "slow-device": 0.15,
    "slow-host": 0.25,
    "leak": 200.0,
    "fallback": 8.0,
    "silent": 1.0,
    "mix-shift": 4.0,
    "spike": 0.5,
    "restart": 0.0,
}
_SPIKE_SECONDS = 60


@dataclass(frozen=True)
class Fault:
    kind: str
    # Seconds after the job began, and how many it lasts. None is for good, or a minute for a spike.
    at: float = 0
    seconds: float | None = None
    size: float | None = None
    # Whom a slow device, a slow host, a leak or a silence hits.
    rank: int = 0
    # The op type of a slowdown or a fallback. None is the costliest signature alone.
    op: str | None = None
    # The job restarts with this `cann_version`.
    version: str | None = None

    def __post_init__(self) -> None:
        if self.kind not in FAULT_SIZES:
            raise ValueError(f"a fault is one of {', '.join(FAULT_SIZES)}, not {self.kind!r}")
        for name, most in {"at": 10**9, "seconds": 10**9, "size": 10**4, "rank": 10**6}.items():
            if not 0 <= (getattr(self, name) or 0) <= most:
                raise ValueError(f"a fault's `{name}` must be from 0 to {most:,}")

    @property
    def amount(self) -> float:
        return FAULT_SIZES[self.kind] if self.size is None else self.size

    @property
    def duration(self) -> float | None:
        return _SPIKE_SECONDS if self.seconds is None and self.kind == "spike" else self.seconds


@dataclass(frozen=True)
class FleetSpec:
    devices: int = 8
    # The devices of one host take part in the same collectives.
    devices_per_host: int = 8
    model: Literal["train", "decode"] = "train"
    mode: Literal["eager", "graph"] = "eager"
    # Tasks a second on each device; None is the model's own.
    rate: int | None = None
    # How many distinct ones; None is the model's own.
    signatures: int | None = None
    pmu: bool = False
    memory: bool = False
    # Whether eager task infos say `reusable: false`.
    mark_single_use: bool = True
    # None is `sim-train` or `sim-decode`.
    workload: str | None = None
    host_prefix: str = "sim"
    seed: int = 0
    faults: tuple[Fault, ...] = ()

    def __post_init__(self) -> None:
        for fault in self.faults:
            if fault.rank >= max(self.devices, 1):
                raise ValueError(f"a fault's `rank` must be below {self.devices}, the number of devices")
            if fault.kind == "leak" and not self.memory:
                raise ValueError("a leak needs `memory`")
        least = {"devices": 1, "devices_per_host": 1, "rate": 1, "signatures": FEWEST_SIGNATURES}
        for name, lowest in least.items():
            if (value := getattr(self, name)) is not None and value < lowest:
                raise ValueError(f"`{name}` must be at least {lowest}, not {value}")
        for name, choices in {"model": ("train", "decode"), "mode": ("eager", "graph")}.items():
            if (value := getattr(self, name)) not in choices:
                raise ValueError(f"`{name}` must be {' or '.join(choices)}, not {value!r}")
