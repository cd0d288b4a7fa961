"""What to simulate."""

from dataclasses import dataclass
from typing import Literal

FEWEST_SIGNATURES = 20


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

    def __post_init__(self) -> None:
        least = {"devices": 1, "devices_per_host": 1, "rate": 1, "signatures": FEWEST_SIGNATURES}
        for name, lowest in least.items():
            if (value := getattr(self, name)) is not None and value < lowest:
                raise ValueError(f"`{name}` must be at least {lowest}, not {value}")
        for name, choices in {"model": ("train", "decode"), "mode": ("eager", "graph")}.items():
            if (value := getattr(self, name)) not in choices:
                raise ValueError(f"`{name}` must be {' or '.join(choices)}, not {value!r}")
