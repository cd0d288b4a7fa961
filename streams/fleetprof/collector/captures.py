"""Follows the captures under one watched path from their first file to their delivery."""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from fleetprof.collector.deletion import delete, why_data_is_unread
from fleetprof.collector.destinations import Destination, OnProblem
from fleetprof.collector.identity import Identity
from fleetprof.collector.readiness import Survey, export_may_follow, lacks_end_marker, writer_may_be_working
from fleetprof.collector.scanning import Found
from fleetprof.collector.taking import Taken, take
from fleetprof.collector.watch_settings import WatchSettings
from fleetprof.collector.watch_state import Entry, WatchState, short_hash
from fleetprof.errors import Problem
from fleetprof.records.framing import Recording
from fleetprof.wording import plural

# Captures that were dealt with are looked at again in turn, so that a poll's cost does not grow with them.
_RECHECKS_A_POLL = 10
# A delivery has a fixed cost, so small captures share one.
_RECORDS_A_DELIVERY = 200_000
_CAPTURES_A_DELIVERY = 50
_UNMARKED_SETTLES = 3

log = logging.getLogger(__name__)


@dataclass
class _Waiting:
    fingerprint: str
    since: float
    # It was read as it is now, and was not whole.
    tried: bool = False


class Captures:
    def __init__(
        self,
        root: Path,
        state: WatchState,
        destination: Destination,
        identity: Identity,
        settings: WatchSettings,
        report: OnProblem,
    ) -> None:
        self._root = root
        self._state = state
        self._destination = destination
        self._identity = identity
        self._settings = settings
        self._report = report
        self._waiting: dict[str, _Waiting] = {}
        # Those of which nothing was sent take turns by themselves, as they are the likelier to change.
        self._turns: dict[bool, deque[str]] = {True: deque(), False: deque()}
        self._kept: set[str] = set()

    def poll(self, found: Found, stop: threading.Event) -> bool:
        """Makes one delivery at most. True if more is ready."""
        entries = self._state.entries
        self._waiting = {name: each for name, each in self._waiting.items() if name in found.units}
        if found.is_complete and (gone := list(entries.keys() - found.units.keys())):
            self._state.forget(gone)
            self._kept.difference_update(gone)
        batch: list[Taken] = []
        records = 0
        for name in sorted({*(found.units.keys() - entries.keys()), *self._waiting, *self._next_turns()}):
            if stop.is_set():
                break
            if name in found.units and (taken := self._look_at(name, found.units[name])):
                batch.append(taken)
                records += sum(map(len, taken.recordings))
                if records >= _RECORDS_A_DELIVERY or len(batch) >= _CAPTURES_A_DELIVERY:
                    self._deliver(batch)
                    return True
        if batch:
            self._deliver(batch)
        return False

    def _next_turns(self) -> Iterator[str]:
        for was_sent, turns in self._turns.items():
            if not turns:
                turns.extend(n for n, entry in self._state.entries.items() if bool(entry.sent) == was_sent)
            yield from [turns.popleft() for _ in range(min(len(turns), _RECHECKS_A_POLL))]

    def _look_at(self, name: str, paths: tuple[str, ...]) -> Taken | None:
        survey, entry, settings = Survey.of(paths), self._state.entries.get(name), self._settings
        half_deleted = entry and entry.outcome == "deleting" and survey.changed_ns <= entry.changed_ns
        if entry and (entry.fingerprint == survey.fingerprint or half_deleted):
            self._waiting.pop(name, None)
            self._delete_if_asked(name, entry, survey)
            return None
        waiting = self._waiting.get(name)
        if not waiting or waiting.fingerprint != survey.fingerprint:
            self._waiting[name] = _Waiting(survey.fingerprint, time.monotonic())
            return None
        # Settling is timed by our own clock. Only the long waits trust the file system's.
        seen = time.monotonic() - waiting.since
        quiet = max(seen, survey.age_seconds) if survey.files else seen
        given_up = quiet >= settings.give_up
        unmarked = lacks_end_marker(survey) and quiet < _UNMARKED_SETTLES * settings.settle
        more_may_come = waiting.tried or unmarked or writer_may_be_working(survey)
        if seen < settings.settle or (more_may_come and not given_up):
            return None
        self._destination.check()
        taken = take(name, survey, self._identity, given_up, named=name == str(self._root))
        waiting.tried = taken is None
        return taken if taken and Survey.of(paths).fingerprint == survey.fingerprint else None

    def _deliver(self, batch: list[Taken]) -> None:
        new = {taken.name: self._unsent(taken) for taken in batch}

        def on_problem(problem: Problem) -> None:
            for taken in batch:
                if any(str(recording.source) == problem.place for recording in taken.recordings):
                    taken.problems.append(replace(problem, place=f"{taken.name}, {problem.place}"))

        if recordings := [recording for each in new.values() for recording in each]:
            self._destination.deliver(recordings, on_problem)
            records, sessions = sum(map(len, recordings)), len(recordings)
            log.info("delivered %s of %s", plural(records, "record"), plural(sessions, "session"))
        entries = {taken.name: self._concluded(taken, new[taken.name]) for taken in batch}
        self._state.remember(entries)
        for taken in batch:
            del self._waiting[taken.name]
            self._delete_if_asked(taken.name, entries[taken.name], taken.survey)

    def _unsent(self, taken: Taken) -> list[Recording]:
        """A capture that has changed since it was sent may have new sessions, but cannot add to its old."""
        entry = self._state.entries.get(taken.name)
        sent = entry.sent if entry else {}
        for recording in taken.recordings:
            reading, size = sent.get(_key(recording), (None, 0))
            differs = (reading, size) != (recording.reading, len(recording))
            if reading and _family(reading) == _family(recording.reading) and differs:
                taken.reject(
                    f"{recording.source} had {plural(size, 'record')} when it was sent and ended, and has "
                    f"{len(recording):,} now. The change is not counted: raise --settle"
                )
        return [recording for recording in taken.recordings if _key(recording) not in sent]

    def _concluded(self, taken: Taken, delivered: list[Recording]) -> Entry:
        earlier = self._state.entries.get(taken.name) or Entry("settled", "", 0)
        entry = Entry("settled", taken.survey.fingerprint, taken.survey.changed_ns)
        entry.sent = earlier.sent | {_key(each): [each.reading, len(each)] for each in delivered}
        if taken.recordings:
            devices = {recording.source.device for recording in taken.recordings}
            doubted = taken.is_doubted or any(problem.rejected for problem in taken.problems)
            unread = why_data_is_unread(taken.survey, taken.read_files, devices)
            if cause := "not all of it was read without a problem" if doubted else unread:
                if self._settings.delete:
                    taken.problems.append(Problem(taken.name, f"it is kept, since {cause}", rejected=False))
            else:
                entry.outcome = "whole"
        for problem in taken.problems:
            entry.reported.append(short_hash(str(problem)))
            if entry.reported[-1] not in earlier.reported:
                self._report(problem)
        return entry

    def _delete_if_asked(self, name: str, entry: Entry, survey: Survey) -> None:
        if not self._settings.delete or entry.outcome == "settled" or name in self._kept:
            return
        exporting = export_may_follow(survey) and survey.age_seconds < self._settings.give_up
        if exporting and entry.outcome != "deleting":
            return
        if Survey.of(map(str, survey.folders[:1] or survey.files)).fingerprint != survey.fingerprint:
            return
        try:
            self._state.remember({name: replace(entry, outcome="deleting")})
            delete(self._root, survey.files, survey.folders)
        except OSError as error:
            self._kept.add(name)
            self._report(Problem(name, f"it is delivered but not deleted: {error.strerror}", rejected=False))


def _key(recording: Recording) -> str:
    return f"{recording.source.session} {recording.source.device}"


def _family(reading: str) -> str:
    """Two formats may list a run's records differently, and then their counts say nothing."""
    return reading.partition(":")[0]
