"""How folders are watched."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class WatchSettings:
    delete: bool = False
    # Seconds that a capture's files must stay unchanged before it is looked at.
    settle: float = 10
    # Seconds that they must stay unchanged before one that is not whole is reported.
    give_up: float = 600
    poll: float = 1
    # A folder. None is the destination's own.
    state: Path | None = None
