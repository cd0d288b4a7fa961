"""Runs the engine without a broker, for `report`, `collect --store`, `simulate --store` and `demo`."""

import time
from collections.abc import Iterable
from typing import Any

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


class LaneLostError(Exception):
    """Nothing was committed, since another writer got there first. The runner must not be used again."""


class LocalRunner:
    """Without a `lane` it keeps no checkpoint, so commit between sessions: each is then whole or absent.

    With one, it claims that lane and carries on from its last commit, in the middle of sessions too.
    """

    def __init__(
        self,
        store: Store | MemoryStore,
        options: LaneOptions,
        metrics: Metrics | None = None,
        lane: str = TRANSIENT,
    ) -> None:
        self._store = store
        checkpoint = store.claim([lane])[lane] if lane != TRANSIENT and isinstance(store, Store) else None
        self._lane = Lane(lane, options, checkpoint)
        if metrics and lane == TRANSIENT and lane in metrics.lanes:
            # A watcher makes a runner for each delivery, and its counters must go on.
            self._lane.series = metrics.lanes[lane]
        self._committer = Committer(store, metrics)
        self._frames: list[Frame] = []
        self._records = 0
        self._refused: list[tuple[Frame, str]] = []
        self._committed_at = time.monotonic()

    @property
    def position(self) -> dict[str, Any]:
        """The caller's own account of how far it has read, as last given to `commit`."""
        return self._lane.position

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

    def commit(self, position: dict[str, Any] | None = None) -> list[tuple[Frame, str]]:
        """Returns the frames refused since the last commit, each with its cause."""
        self._process()
        if position is not None:
            self._lane.position, self._lane.changed = position, True
        self._committer.prepare([self._lane], DEFAULT_BUDGET)
        if self._committer.commit().lost:
            raise LaneLostError
        self._committed_at = time.monotonic()
        refused, self._refused = self._refused, []
        return refused
