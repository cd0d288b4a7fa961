"""Takes frames through the engine into a store from a thread of its own, as `Courier` does to Kafka."""

import logging
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from fleetprof.collector.destinations import ToStore
from fleetprof.engine.sessions import OTHER_TOPICS_SECONDS
from fleetprof.errors import FleetprofError
from fleetprof.records.frame import Frame
from fleetprof.server.series import DEFAULT_BUDGET
from fleetprof.worker.committer import TRANSIENT, Committer
from fleetprof.worker.lane import Lane, LaneOptions

MAX_QUEUED_BYTES = 128 * 2**20
# What a frame costs besides its tables, so that many empty ones are bounded too.
_FRAME_BYTES = 1024
_COMMIT_SECONDS = 5
_RETRY_SECONDS = 1

_Result = TypeVar("_Result")

log = logging.getLogger(__name__)


class StoreCourier:
    def __init__(self, store: ToStore, max_queued_bytes: int = MAX_QUEUED_BYTES) -> None:
        self._store = store
        self._max_queued_bytes = max_queued_bytes
        self._change = threading.Condition()
        self._queue: list[Frame] = []
        self._queued_bytes = 0
        self._unstored = 0
        self._closing = False
        self._abandoned = threading.Event()
        self._stored_all = False
        self.dropped_records = 0
        self._thread = threading.Thread(target=self._work, name="fleetprof-store", daemon=True)
        self._thread.start()

    def put(self, frame: Frame) -> None:
        """Drops the frame if there is no room. The engine counts the gap in the numbers as lost."""
        size = _FRAME_BYTES + sum(table.nbytes for table in frame.records.tables.values())
        with self._change:
            if self._queued_bytes + size > self._max_queued_bytes and not frame.totals:
                self.dropped_records += len(frame.records)
            else:
                self._queue.append(frame)
                self._queued_bytes += size
                self._unstored += len(frame.records)
                self._change.notify()

    def close(self, seconds: float) -> bool:
        """True if all that was queued is in the store. The rest counts as dropped, as there is no spool."""
        with self._change:
            self._closing = True
            self._change.notify()
        # Even with no patience, the last commit gets its chance.
        self._thread.join(max(seconds, _COMMIT_SECONDS))
        self._abandoned.set()
        self.dropped_records += self._unstored
        return self._stored_all

    def _work(self) -> None:
        try:
            self._deliver()
        except Exception:
            if not self._abandoned.is_set():
                log.exception("nothing more reaches the store")
        finally:
            self._store.close()

    def _deliver(self) -> None:
        lane = Lane(TRANSIENT, LaneOptions())
        committer = Committer(self._insist(self._store.opened))
        last, uncommitted, committed_at = False, 0, time.monotonic()
        while not last:
            with self._change:
                self._change.wait_for(lambda: self._closing or self._queue, _COMMIT_SECONDS)
                frames, last = self._queue, self._closing
                self._queue, self._queued_bytes = [], 0
            # Session ids are random, so the store cannot know them already.
            for frame, cause in lane.process(frames, {}) if frames else ():
                log.warning("%s: %s", frame.source, cause)
            uncommitted += sum(len(frame.records) for frame in frames)
            if last or time.monotonic() - committed_at >= _COMMIT_SECONDS:
                # Frames that were dropped just before a session's end count as lost once time has passed.
                lane.engine.let_time_pass(time.monotonic() - committed_at + last * OTHER_TOPICS_SECONDS)
                committer.prepare([lane], DEFAULT_BUDGET)
                self._insist(committer.commit)
                with self._change:
                    self._unstored -= uncommitted
                uncommitted, committed_at = 0, time.monotonic()
        self._stored_all = True

    def _insist(self, attempt: Callable[[], _Result]) -> _Result:
        reported = ""
        while True:
            try:
                return attempt()
            except FleetprofError as error:
                if str(error) != reported:
                    log.warning("%s; records wait in memory meanwhile", error)
                reported = str(error)
                if self._abandoned.wait(_RETRY_SECONDS):
                    raise
