"""Sends every kernel and communication op of this process to Kafka, through CANN's msPTI. See docs/api.md.

Nothing here raises into the job: what goes wrong is logged, and the job runs on unobserved.
"""

import importlib
import logging
import threading
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from fleetprof.collector.feed import Feed
    from fleetprof.collector.mspti_source import MsptiSource

__all__ = ["Monitor", "start"]

log = logging.getLogger(__name__)


class Monitor:
    """What `start` returns."""

    def __init__(self) -> None:
        # Why nothing is being recorded, if that is so.
        self.problem: str | None = None
        self._source: MsptiSource | None = None
        self._feed: Feed | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def dropped(self) -> int:
        """How many records were dropped. A kernel is two: its task info and its task."""
        return sum(part.dropped_records for part in (self._source, self._feed) if part)

    def stop(self) -> bool:
        """Ends the sessions. True if every record is in Kafka. The end of the main thread calls it too."""
        try:
            return bool(self._feed and self._feed.close() and not self.dropped)
        except Exception:
            log.exception("fleetprof did not stop cleanly")
            return False

    def _start(self, settings: dict[str, Any]) -> None:
        # By name, since this module shares it.
        library = importlib.import_module("mspti")
        from fleetprof.collector.feed import Feed
        from fleetprof.collector.live_settings import live_settings
        from fleetprof.collector.mspti_source import MsptiSource

        live = live_settings(settings)
        self._source = MsptiSource(library, live)
        self._source.start()
        try:
            self._feed = Feed(live, self._source.frames)
        except BaseException:
            self._source.stop()
            raise


_starting = threading.Lock()
_latest = Monitor()


def start(**settings: Any) -> Monitor:
    """`settings` are those of `fleetprof.client.Session`, and also come from FLEETPROF_* variables."""
    global _latest
    monitor = Monitor()
    try:
        if _latest._feed and _latest._feed.is_inherited:
            # Neither the device's context nor Polars' threads survive a fork.
            raise RuntimeError("this process was forked from one that started it: use `spawn`")
        if not _starting.acquire(blocking=False):
            raise RuntimeError("it is already starting in this process")
        try:
            if _latest._feed and not _latest._feed.is_closed:
                raise RuntimeError("it is already running in this process")
            monitor._start(settings)
            _latest = monitor
        finally:
            _starting.release()
    except Exception as error:
        missing = isinstance(error, ImportError) and error.name == "mspti"
        monitor.problem = "msPTI is missing: it comes with CANN, by its set_env.sh" if missing else str(error)
        log.warning("fleetprof records nothing: %s", monitor.problem)
    return monitor
