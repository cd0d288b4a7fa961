"""The single commit point, shared by the Kafka worker and the runner without a broker."""

import logging
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import polars as pl

from fleetprof.records.results import ROW_SCHEMAS, Results
from fleetprof.server.metrics import Metrics
from fleetprof.server.series import Series
from fleetprof.store.files import StoreUnavailableError
from fleetprof.store.memory import MemoryStore
from fleetprof.store.store import Commit, ConflictError, Store
from fleetprof.worker.lane import Lane

log = logging.getLogger(__name__)

# The name of a lane that nobody resumes, and that therefore needs no claim and no checkpoint.
TRANSIENT = ""


@dataclass
class _Prepared:
    lane: Lane
    results: Results
    checkpoint: bytes | None


@dataclass
class Committed:
    lanes: list[Lane] = field(default_factory=list)
    # Lanes whose work was thrown away. Their objects must not be used again.
    lost: list[Lane] = field(default_factory=list)


class Committer:
    def __init__(self, store: Store | MemoryStore, metrics: Metrics | None = None) -> None:
        self._store = store
        self._metrics = metrics
        self._prepared: list[_Prepared] = []
        self._commit: Commit | None = None
        self._budget = 0
        self._shard = 0
        # Sessions that someone else stored while a transient lane was taking them.
        self.stored_elsewhere: set[int] = set()

    @property
    def is_pending(self) -> bool:
        """While it is, the prepared lanes must take no frames."""
        return bool(self._prepared)

    def prepare(
        self,
        lanes: Collection[Lane],
        budget_a_lane: int,
        shard: int = 0,
        fill_outbox: Callable[[Lane, Results], None] | None = None,
    ) -> None:
        """Takes the results and state of each lane that has changed."""
        self._budget, self._shard, now = budget_a_lane * len(lanes), shard, time.time()
        for lane in lanes:
            results = lane.drain()
            if self._metrics and (lane.changed or lane.series.has_expired(now)):
                lane.series, lane.changed = lane.series.updated(results, now, budget_a_lane), True
            if lane.changed:
                if fill_outbox:
                    fill_outbox(lane, results)
                self._prepared.append(
                    _Prepared(lane, results, None if lane.name == TRANSIENT else lane.checkpoint())
                )

    def commit(self) -> Committed:
        """Commits what was prepared, then moves the counters. Call it again after StoreUnavailableError."""
        outcome = Committed()
        while self._prepared:
            self._commit = self._commit or self._build()
            try:
                self._store.commit(self._commit)
            except ConflictError as conflict:
                outcome.lost += self._yield_to(conflict)
                self._commit = None
                if outcome.lost:
                    # The caller must hear of these even if the store fails before the rest is in.
                    break
            except StoreUnavailableError:
                if self._metrics:
                    self._metrics.failed_commits += 1
                raise
            else:
                outcome.lanes = [prepared.lane for prepared in self._prepared]
                self._note(outcome.lanes, self._commit.results)
                self._prepared, self._commit = [], None
        return outcome

    def _build(self) -> Commit:
        results = {
            kind: pl.concat(parts)
            for kind in ROW_SCHEMAS
            if (parts := [each.results[kind] for each in self._prepared if kind in each.results])
        }
        if self.stored_elsewhere:
            foreign = pl.col("source").is_in(list(self.stored_elsewhere)).fill_null(False)
            results = {kind: kept for kind, rows in results.items() if (kept := rows.filter(~foreign)).height}
        checkpoints = {each.lane.name: each.checkpoint for each in self._prepared if each.checkpoint}
        new_sources = {
            s for each in self._prepared for s in each.lane.new_sources if s.id not in self.stored_elsewhere
        }
        return Commit(results, checkpoints, new_sources, self._shard)

    def _yield_to(self, conflict: ConflictError) -> list[Lane]:
        lost = []
        for lane in [each.lane for each in self._prepared]:
            if lane.name == TRANSIENT:
                self.stored_elsewhere |= conflict.sources
            elif lane.name in conflict.lanes or any(
                source.id in conflict.sources for source in lane.new_sources
            ):
                log.warning("another writer got to %s first, so its uncommitted work is discarded", lane.name)
                lost.append(lane)
        self._prepared = [each for each in self._prepared if each.lane not in lost]
        return lost

    def _note(self, lanes: list[Lane], results: Results) -> None:
        series: dict[str, Series] = {}
        for lane in lanes:
            lane.changed, lane.new_sources, series[lane.name] = False, set(), lane.series
        if self._metrics:
            self._metrics.note_commit(results, series, self._budget)
