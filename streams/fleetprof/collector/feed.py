"""Asks a live source for its frames each second, from a thread of its own, until it is closed."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterable

from fleetprof.collector.courier import Courier
from fleetprof.collector.edge import Edge
from fleetprof.collector.live_settings import LiveSettings
from fleetprof.records.frame import Frame

_FLUSH_SECONDS = 1
_EXIT_POLL_SECONDS = 0.2

log = logging.getLogger(__name__)


class Feed:
    """`produce` is told whether this is the last time that it is asked."""

    def __init__(self, settings: LiveSettings, produce: Callable[[bool], Iterable[Frame]]) -> None:
        self._settings = settings
        self._produce = produce
        self._pid = os.getpid()
        self._courier = Courier(settings)
        self._wake = threading.Event()
        self._closing = threading.Event()
        self._closed = threading.Lock()
        self._delivered = False
        self._thread = threading.Thread(target=self._work, name="fleetprof-feed", daemon=True)
        self._thread.start()
        threading.Thread(target=self._close_at_exit, name="fleetprof-exit", daemon=False).start()

    @property
    def is_inherited(self) -> bool:
        """In a forked child the threads are gone, and the session is still the parent's."""
        return os.getpid() != self._pid

    @property
    def is_closed(self) -> bool:
        return self._closing.is_set()

    @property
    def dropped_records(self) -> int:
        return self._courier.dropped_records

    def hurry(self) -> None:
        self._wake.set()

    def close(self) -> bool:
        """Waits for no longer than the settings' patience. True if all that was kept is in Kafka."""
        if self.is_inherited:
            return False
        with self._closed:
            if not self.is_closed:
                deadline = time.monotonic() + self._settings.patience
                self._closing.set()
                self._wake.set()
                # Even with no patience, the last records get a moment to reach the spool.
                self._thread.join(max(self._settings.patience, _FLUSH_SECONDS))
                produced = not self._thread.is_alive()
                self._delivered = self._courier.close(max(0, deadline - time.monotonic())) and produced
                if not produced:
                    log.warning("the source did not answer in time, so its session is left unfinished")
                elif not self._delivered:
                    log.warning("not all is in Kafka: see the spool in %s", self._settings.spool_folder)
        return self._delivered

    def _work(self) -> None:
        last, reported = False, ""
        edge = Edge() if self._settings.kafka.aggregate else None
        while not last:
            self._wake.wait(_FLUSH_SECONDS)
            self._wake.clear()
            last = self.is_closed
            try:
                frames = self._produce(last)
                for frame in edge.convert(frames) if edge else frames:
                    self._courier.put(frame)
            except Exception as error:
                if repr(error) != reported:
                    log.exception("a flush failed")
                reported = repr(error)

    def _close_at_exit(self) -> None:
        """`atexit` is too late: Kafka's client has closed by then, and multiprocessing skips it."""
        while threading.main_thread().is_alive():
            if self._closing.wait(_EXIT_POLL_SECONDS):
                break
        self.close()
