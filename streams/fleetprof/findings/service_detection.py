"""The detectors, with their state kept in a lane of the store."""

import time
from typing import Any

import orjson

from fleetprof.findings.detectors import LANE, Detectors
from fleetprof.store.store import Commit, Store

# Without news, a restart merely reads this much again.
_SAVE_SECONDS = 300


class DurableDetectors:
    """Claims the lane and carries on from its last commit. After any error, make a new one."""

    def __init__(self, location: str) -> None:
        self._store = Store(location)
        self._detectors = Detectors(self._store)
        if checkpoint := self._store.claim([LANE])[LANE]:
            self._detectors.restore(checkpoint)
        self._saved_findings = b""
        self._saved_at = 0.0

    def advance(self) -> list[dict[str, Any]]:
        """Findings are given out only once they are committed, so a restart cannot rename them."""
        self._store.table.refresh()
        self._detectors.advance(time.time_ns())
        found = orjson.dumps([finding.to_json() for finding in self._detectors.findings()])
        if found != self._saved_findings or time.monotonic() - self._saved_at > _SAVE_SECONDS:
            self._store.commit(Commit({}, {LANE: self._detectors.save().encode()}))
            self._saved_findings, self._saved_at = found, time.monotonic()
        return list(orjson.loads(found))
