"""Follows msMonitor's JSON lines through rotation, as one session for each process and device."""

import os
import time
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

import polars as pl

from fleetprof.collector.deletion import delete
from fleetprof.collector.destinations import OnProblem, Track
from fleetprof.collector.identity import Identity
from fleetprof.collector.scanning import Found
from fleetprof.collector.watch_settings import WatchSettings
from fleetprof.errors import Problem
from fleetprof.records.frame import Frame
from fleetprof.records.framing import Framer
from fleetprof.records.session import UNKNOWN_HOST, Source
from fleetprof.sources.context import Context, RowProblems
from fleetprof.sources.discovery import cause_of
from fleetprof.sources.msmonitor import VERSION, stated_session
from fleetprof.sources.msmonitor_lines import about_unread, parse_lines, session_id
from fleetprof.sources.mspti_activity import records_by_device

# More than the longest line that is allowed.
BYTES_A_STEP = 16 * 2**20
_BYTES_A_DELIVERY = 8 * BYTES_A_STEP
# A run with no stop line is ended after this long without a write. Any later line starts a new session.
SILENCE_SECONDS = 3600


@dataclass
class Cursor:
    """How far one process has been read. The files whose names sort before `file` are done."""

    file: str = ""
    offset: int = 0
    lines: int = 0
    # The file's size when it was last read to its end. What lies after `offset` then is part of a line.
    size: int = 0
    # Whether every line of the file so far became a record, so that it may be deleted.
    is_used: bool = True
    is_stopped: bool = False
    # How many of the files before it were there at the last look, to notice one that is out of order.
    passed: int = 0
    told_of_unread: bool = False
    # The open session, if any. Its host is kept, since a restarted collector may be given another.
    session: str = ""
    host: str = ""
    # By device: how many records it has sent.
    sent: dict[str, int] = field(default_factory=dict)
    deletable: list[str] = field(default_factory=list)


class Tailer:
    def __init__(
        self, root: Path, track: Track, identity: Identity, settings: WatchSettings, report: OnProblem
    ) -> None:
        self._root = root
        self._track = track
        self._identity = identity
        self._settings = settings
        self._report = report
        self._failures: set[str] = set()

    def poll(self, found: Found) -> bool:
        """Makes one delivery at most. True if more is waiting."""
        before = self._track.position()
        cursors = {unquote(key, errors="surrogateescape"): Cursor(**saved) for key, saved in before.items()}
        problems: list[Problem] = []
        context = Context(self._identity.overrides, True, problems.append, lambda _: None)
        frames, after, more, read = [], {}, False, 0
        for process in sorted({*cursors, *found.processes}):
            cursor, names = cursors.get(process, Cursor()), found.processes.get(process, [])
            step = _Step(Path(process), cursor, self._identity, self._settings, context)
            if read >= _BYTES_A_DELIVERY:
                more = True
            elif names or found.is_complete:
                self._delete_delivered(step.folder, cursor)
                try:
                    more |= step.read(names)
                except FileNotFoundError:
                    # It went after the scan. The next one tells whether that matters.
                    pass
                except OSError as error:
                    self._report_once(Problem(error.filename or process, cause_of(error)))
                frames += step.frames
                read += BYTES_A_STEP - step.room
            if names or cursor.session or not found.is_complete:
                after[quote(process, errors="surrogateescape")] = asdict(cursor)
        if after != before:
            self._track.advance(frames, after)
        for problem in problems:
            self._report(problem)
        return more

    def _report_once(self, problem: Problem) -> None:
        if problem.place not in self._failures:
            self._failures.add(problem.place)
            self._report(problem)

    def _delete_delivered(self, folder: Path, cursor: Cursor) -> None:
        files, cursor.deletable = [folder / name for name in cursor.deletable], []
        if not (files and self._settings.delete):
            return
        try:
            delete(self._root, files)
        except OSError as error:
            cause = f"its files are delivered but not deleted: {error.strerror}"
            self._report_once(Problem(str(folder), cause, rejected=False))


class _Step:
    """Moves one process's cursor on, and frames what it passes."""

    def __init__(
        self, process: Path, cursor: Cursor, identity: Identity, settings: WatchSettings, context: Context
    ) -> None:
        self.folder = process.parent
        self.frames: list[Frame] = []
        self._process = process
        self._cursor = cursor
        self._identity = identity
        self._settings = settings
        self._context = context
        self._rows: list[pl.DataFrame] = []
        self.room = BYTES_A_STEP

    def read(self, names: list[str]) -> bool:
        """True if it stopped for want of room."""
        cursor = self._cursor
        place = bisect_left(names, cursor.file)
        if place > cursor.passed:
            cause = "a new file sorts before those already read, and is left out: was the clock set back?"
            self._context.reject(self._process, cause)
        cursor.passed = place
        if cursor.file and names[place : place + 1] != [cursor.file] and not cursor.is_stopped:
            self._context.reject(
                self.folder / cursor.file, "it went before its end was seen: lines may be lost"
            )
            cursor.is_stopped, cursor.is_used = True, False
        try:
            for number, name in enumerate(names[place:], place):
                if name != cursor.file:
                    cursor.file, cursor.passed, cursor.is_used, cursor.is_stopped = name, number, True, False
                    cursor.offset = cursor.lines = cursor.size = 0
                # msMonitor closes a file before it makes the next.
                if not self._read_file(self.folder / name, is_closed=name != names[-1]):
                    return True
        finally:
            self._frame_rows()
        if not names[place:]:
            self._end_session()
        return False

    def _read_file(self, path: Path, is_closed: bool) -> bool:
        """False if there was no room for all of it."""
        cursor, stat = self._cursor, path.stat()
        if stat.st_size < cursor.size:
            self._context.reject(path, "it has shrunk, and only what is added to it from now on is read")
            cursor.offset, cursor.size, cursor.is_used = stat.st_size, stat.st_size, False
        was_stopped = cursor.is_stopped
        if stat.st_size > (cursor.offset if is_closed else cursor.size):
            if self.room < BYTES_A_STEP // 8:
                return False
            with path.open("rb") as file:
                text = os.pread(file.fileno(), min(self.room, stat.st_size - cursor.offset), cursor.offset)
            at_end = cursor.offset + len(text) >= stat.st_size
            whole = text if at_end and is_closed else text[: text.rfind(b"\n") + 1]
            # Past the limit for a line, waiting for its end is no use.
            self._parse(path, whole if whole or at_end else text)
            if not at_end:
                return False
            cursor.size = stat.st_size
        if cursor.is_stopped:
            self._end_session()
        elif not is_closed and cursor.session and time.time() - stat.st_mtime > SILENCE_SECONDS:
            torn = ", and its last line is cut short" if cursor.size > cursor.offset else ""
            self._context.note(path, f"its session is ended, since it has long been silent{torn}")
            self._end_session()
        is_over = (is_closed or cursor.is_stopped) and not was_stopped and cursor.offset == stat.st_size
        if is_over and cursor.is_used and self._settings.delete:
            cursor.deletable.append(path.name)
        return True

    def _parse(self, path: Path, text: bytes) -> None:
        if not text:
            return
        cursor = self._cursor
        with RowProblems(path, self._context) as problems:
            events = parse_lines(text.removesuffix(b"\n") + b"\n", cursor.lines, problems)
        if events.unread and not cursor.told_of_unread:
            kept = ". Files that hold them are kept" if self._settings.delete else ""
            self._context.note(path, about_unread(events.unread) + kept)
            cursor.told_of_unread = True
        cursor.is_used &= events.is_all_read
        cursor.is_stopped |= events.stopped
        cursor.offset, cursor.lines = cursor.offset + len(text), cursor.lines + events.lines
        self.room -= len(text)
        self._rows += [events.rows] if events.rows.height else []

    def _frame_rows(self) -> None:
        if not self._rows:
            return
        cursor, rows, self._rows = self._cursor, pl.concat(self._rows), []
        if not cursor.session:
            cursor.session, cursor.host = session_id(rows), self._context.overrides.host or UNKNOWN_HOST
        by_device = records_by_device(rows)
        for device, framer in self._framers(list(by_device)):
            self.frames += framer.cut(by_device[device])
            cursor.sent[str(device)] = framer.sent["tasks"]

    def _end_session(self) -> None:
        self._frame_rows()
        cursor = self._cursor
        self.frames += [framer.end() for _, framer in self._framers(list(map(int, cursor.sent)))]
        cursor.session, cursor.sent = "", {}

    def _framers(self, devices: list[int]) -> Iterator[tuple[int, Framer]]:
        cursor = self._cursor
        for device in devices:
            session = self._identity.session(stated_session(cursor.file), self.folder)
            source = Source(cursor.host, device, cursor.session)
            framer = Framer(source, session, f"msmonitor-tail:{VERSION}", order_matters=False)
            framer.sent["tasks"] = cursor.sent.get(str(device), 0)
            yield device, framer
