"""What a detector reports."""

import hashlib
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import orjson

Kind = Literal["regression", "straggler", "memory_leak", "fallback", "silent"]
State = Literal["open", "resolved", "accepted"]

# A finding lists this many of its signatures and devices, the worst first, and counts the rest.
MOST_LISTED = 64


@dataclass
class Finding:
    kind: Kind
    workload: str
    # Event time: the start of the first window that shows it, and the end of the one that proved it.
    onset_ns: int
    opened_ns: int
    id: str = ""
    state: State = "open"
    summary: str = ""
    op_type: str | None = None
    input_shapes: str | None = None
    host: str | None = None
    device: int | None = None
    # The end of the last window that showed it, and when it was resolved or accepted.
    updated_ns: int = 0
    resolved_ns: int | None = None
    # 0.1 is 10% slower.
    change: float | None = None
    # Device time lost in the windows that were recorded, and what a day like the latest of them would lose.
    lost_ns: int = 0
    lost_device_hours_a_day: float = 0.0
    # Each has op_type, input_shapes, input_dtypes and change.
    signatures: list[dict[str, Any]] = field(default_factory=list)
    signature_count: int = 0
    # Each has host and device. `device_count` of the `devices_compared` are affected.
    devices: list[dict[str, Any]] = field(default_factory=list)
    device_count: int = 0
    devices_compared: int = 0
    evidence: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.updated_ns = self.updated_ns or self.opened_ns
        if not self.id:
            subject = [self.kind, self.workload, self.op_type, self.input_shapes, self.host, self.device]
            self.id = hashlib.blake2b(orjson.dumps([*subject, self.onset_ns]), digest_size=6).hexdigest()

    def to_json(self) -> dict[str, Any]:
        """Plain values, from which `Finding(**values)` makes it again."""
        values = asdict(self)
        return {name: values[name] for name in ("id", "kind", "state", "workload", "summary")} | values

    @property
    def withdrawn(self) -> bool:
        """Whether later windows showed that there was nothing to find."""
        return "withdrawn" in self.evidence

    def close(self, time_ns: int, state: State = "resolved", withdrawn: str | None = None) -> None:
        self.state, self.resolved_ns = state, time_ns
        if withdrawn:
            self.evidence["withdrawn"] = withdrawn

    def is_same_as(self, other: "Finding") -> bool:
        """Whether both tell of one event, though they were found in different readings of the history."""
        return self.id == other.id or (
            (self.kind, self.workload) == (other.kind, other.workload)
            and max(self.onset_ns, other.onset_ns) < min(self.updated_ns, other.updated_ns)
            and not self._subjects().isdisjoint(other._subjects())
        )

    def _subjects(self) -> set[tuple[Any, Any]]:
        if self.signatures and self.kind != "straggler":
            return {(each["op_type"], each["input_shapes"]) for each in self.signatures}
        return {(each["host"], each["device"]) for each in self.devices}
