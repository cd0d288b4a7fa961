"""Runs the engine without a broker, for `report`, `collect --store`, `simulate --store` and `demo`."""

import time
from collections.abc import Iterable

from fleetprof.records.frame import Frame
from fleetprof.server.metrics import Metrics
from fleetprof.server.series import DEFAULT_BUDGET
from fleetprof.store.memory import MemoryStore
from fleetprof.store.store import Store
from fleetprof.worker.committer import TRANSIENT, Committer
from fleetprof.worker.lane import Lane, LaneOptions

_RECORDS_A_PASS = 400_000
_COMMIT_SECONDS = 5
_UNCOMMITTED_BYTES = 128 * 2**20


class LocalRunner:
    """It keeps no checkpoint, so commit between sessions: each is then in the store whole or not at all."""

    def __init__(
        self, store: Store | MemoryStore, options: LaneOptions, metrics: Metrics | None = None
    ) -> None:
        self._store = store
        self._lane = Lane(TRANSIENT, options)
        self._committer = Committer(store, metrics)
        self._frames: list[Frame] = []
        self._records = 0
        self._refused: list[tuple[Frame, str]] = []
        self._committed_at = time.monotonic()

    def is_due(self) -> bool:
        overdue = time.monotonic() - self._committed_at > _COMMIT_SECONDS
        return overdue or self._lane.engine.undrained_bytes > _UNCOMMITTED_BYTES

    def send(self, frames: Iterable[Frame]) -> None:
        for frame in frames:
            self._frames.append(frame)
            self._records += frame.size
            if self._records >= _RECORDS_A_PASS:
                self._process()

    def _process(self) -> None:
        frames, self._frames, self._records = self._frames, [], 0
        if frames:
            self._refused += self._lane.process(
                frames, self._store.sessions(self._lane.engine.strangers(frames))
            )

    def commit(self) -> list[tuple[Frame, str]]:
        """Returns the frames refused since the last commit, each with its cause."""
        self._process()
        self._committer.prepare([self._lane], DEFAULT_BUDGET)
        self._committer.commit()
        self._committed_at = time.monotonic()
        refused, self._refused = self._refused, []
        return refused
