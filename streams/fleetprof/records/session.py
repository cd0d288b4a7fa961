"""Who produced some records, and in what circumstances."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property

import orjson

# The host of a capture that does not name one. Views never add up two such sessions as one device.
UNKNOWN_HOST = "unknown"


@dataclass(frozen=True)
class Source:
    """One device during one profiling run."""

    host: str
    device: int
    session: str

    @cached_property
    def id(self) -> int:
        """A signed 64-bit name that is the same in every process."""
        digest = hashlib.blake2b(orjson.dumps([self.host, self.device, self.session]), digest_size=8)
        return int.from_bytes(digest.digest(), "little", signed=True)

    @property
    def message_key(self) -> bytes:
        """The Kafka key, which keeps all of a device's records on one partition number."""
        return f"{self.host}/{self.device}".encode()

    def __str__(self) -> str:
        return f"session {self.session} of {self.host}, device {self.device}"


@dataclass(frozen=True)
class Session:
    """The fields of a `session` record."""

    workload: str = "unassigned"
    chip: str | None = None
    rank: int | None = None
    labels: dict[str, str] = field(default_factory=dict)
    pmu: bool = False
