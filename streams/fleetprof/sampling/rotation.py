"""Whose turn it is: among hosts, and among passes."""

import hashlib
import json
import logging
from collections.abc import Sequence
from pathlib import Path

from fleetprof.sampling.files import write_json
from fleetprof.sampling.passes import Pass

log = logging.getLogger(__name__)


def next_slot_ms(host: str, interval_ms: int, after_ms: int) -> int:
    """Slots are fixed on the wall clock, so that hosts that restart together do not fall into step."""
    offset = int.from_bytes(hashlib.blake2b(host.encode(errors="replace"), digest_size=8).digest())
    return after_ms + 1 + (offset - after_ms - 1) % interval_ms


class Rotation:
    """Remembers the last group by name, which stays meaningful when a restart changes the passes."""

    def __init__(self, passes: Sequence[Pass], file: Path) -> None:
        self._passes = list({each.group: each for each in passes}.values())
        self._file = file
        self._last: object = None
        try:
            self._last = json.loads(file.read_bytes())["last_group"]
        except FileNotFoundError:
            pass
        except (OSError, ValueError, KeyError, TypeError) as error:
            log.warning("%s cannot be read, so the rotation starts over: %s", file, error)

    @property
    def due(self) -> Pass:
        done = next((place for place, each in enumerate(self._passes, 1) if each.group == self._last), 0)
        return self._passes[done % len(self._passes)]

    def advance(self) -> None:
        self._last = self.due.group
        write_json(self._file, {"last_group": self._last})
