"""What a capture says about where and how it ran."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Facts:
    host: str | None = None
    devices: frozenset[int] = frozenset()
    rank: int | None = None
    chip: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    # For each device, its cube cores times their nominal MHz.
    cube_cycles_per_us: dict[int, float] = field(default_factory=dict)
    workload: str | None = None

    def filled_from(self, other: "Facts") -> "Facts":
        return Facts(
            self.host or other.host,
            self.devices or other.devices,
            other.rank if self.rank is None else self.rank,
            self.chip or other.chip,
            other.labels | self.labels,
            other.cube_cycles_per_us | self.cube_cycles_per_us,
            self.workload or other.workload,
        )
