"""Watches folders until it is told to stop."""

import logging
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from fleetprof.collector.captures import Captures
from fleetprof.collector.destinations import UNAVAILABLE, Destination, OnProblem
from fleetprof.collector.identity import Identity, this_host
from fleetprof.collector.scanning import Scanner
from fleetprof.collector.tailing import Tailer
from fleetprof.collector.watch_settings import WatchSettings
from fleetprof.collector.watch_state import WatchState, short_hash
from fleetprof.sources.folders import spelled_out

_LONGEST_RETRY_SECONDS = 10

log = logging.getLogger(__name__)


class Watcher:
    """One watched path. It has a state file of its own, so that paths can be added and removed freely."""

    def __init__(
        self,
        root: Path,
        destination: Destination,
        identity: Identity,
        settings: WatchSettings,
        report: OnProblem,
    ) -> None:
        folder = settings.state or destination.state_folder
        self._state = WatchState(folder / f"{short_hash(destination.name, str(root))}.db")
        log.info("watching %s, with its state in %s", root, self._state.path)
        self._scanner = Scanner(root, report)
        self._captures = Captures(root, self._state, destination, identity, settings, report)
        track = destination.track(short_hash(identity.overrides.host, str(root)), self._state, report)
        self._tailer = Tailer(root, track, identity, settings, report)
        # A folder that has never had msMonitor's files claims no lane in a store.
        self._is_tailing = bool(self._state.position())

    def poll(self, stop: threading.Event) -> bool:
        """True if more is ready. Raises one of UNAVAILABLE, and can then be called again."""
        found = self._scanner.scan()
        self._is_tailing |= bool(found.processes)
        more_lines = self._is_tailing and self._tailer.poll(found)
        return self._captures.poll(found, stop) or more_lines

    def close(self) -> None:
        self._state.close()


def watch(
    paths: Sequence[Path],
    destination: Destination,
    identity: Identity,
    settings: WatchSettings,
    report: OnProblem,
    stop: threading.Event,
) -> None:
    identity = replace(
        identity, overrides=replace(identity.overrides, host=identity.overrides.host or this_host())
    )
    # A path inside another would be followed twice.
    roots = sorted({spelled_out(path) for path in paths})
    roots = [root for root in roots if not any(other in root.parents for other in roots)]
    with ExitStack() as opened:
        watchers = [
            opened.enter_context(closing(Watcher(r, destination, identity, settings, report))) for r in roots
        ]
        # Not 0 while the destination is away. It grows, since each attempt may read a capture again.
        retry_seconds = 0.0
        while not stop.is_set():
            try:
                more = [watcher.poll(stop) for watcher in watchers]
                destination.check()
            except UNAVAILABLE as error:
                if not retry_seconds:
                    log.warning("delivery is held back, and the files wait: %s", error)
                retry_seconds = min(2 * retry_seconds or settings.poll, _LONGEST_RETRY_SECONDS)
                stop.wait(retry_seconds)
            else:
                if retry_seconds:
                    log.info("delivery goes on")
                retry_seconds = 0
                stop.wait(0 if any(more) else settings.poll)
