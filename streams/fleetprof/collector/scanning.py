"""Lists what lies under a watched path, without entering captures or rereading folders that are unchanged."""

import os
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from fleetprof.errors import Problem
from fleetprof.sources.discovery import cause_of
from fleetprof.sources.folders import has_capture_name, is_capture
from fleetprof.sources.formats import FORMATS, OP_SUMMARY
from fleetprof.sources.msmonitor import JSONL_NAME, process_of

# A file system may keep times coarsely, so that a second change does not show.
_COARSEST_TIME_NS = 3 * 10**9


@dataclass
class Found:
    # What is taken as a whole, by its path: a capture's folder, a file, or the slices of a folder's tables.
    units: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # msMonitor's files, oldest first, by their folder and the pattern of their names.
    processes: dict[str, list[str]] = field(default_factory=dict)
    # False if a folder could not be listed. What is missing then may well be there.
    is_complete: bool = True


@dataclass
class _Listing:
    changed_ns: int | None
    found: Found
    folders: list[str]


class Scanner:
    def __init__(self, root: Path, on_problem: Callable[[Problem], None]) -> None:
        self._root = str(root)
        self._on_problem = on_problem
        self._listings: dict[str, _Listing] = {}
        self._unreadable: set[str] = set()

    def scan(self) -> Found:
        found, listings, unreadable, entered = Found(), {}, set(), set()
        waiting = [self._root]
        while waiting:
            folder = waiting.pop()
            try:
                stat = os.stat(folder)  # noqa: PTH116 - a Path would cost more than the call
                if (stat.st_dev, stat.st_ino) in entered:
                    continue
                entered.add((stat.st_dev, stat.st_ino))
                listing = self._listings.get(folder)
                if not listing or listing.changed_ns != stat.st_ctime_ns:
                    listing = _list(Path(folder), stat.st_ctime_ns)
            except OSError as error:
                if folder == self._root or not isinstance(error, FileNotFoundError):
                    if folder not in self._unreadable:
                        self._on_problem(Problem(folder, f"{cause_of(error)}; it will be tried again", False))
                    unreadable.add(folder)
                continue
            listings[folder] = listing
            found.units |= listing.found.units
            found.processes |= listing.found.processes
            waiting += listing.folders
        self._listings, self._unreadable, found.is_complete = listings, unreadable, not unreadable
        return found


def _may_be_readable(name: str) -> bool:
    return any(format.file_name.fullmatch(name) for format in FORMATS if not format.parts_in)


def _list(path: Path, changed_ns: int) -> _Listing:
    trusted = time.time_ns() - changed_ns > _COARSEST_TIME_NS
    listing = _Listing(changed_ns if trusted else None, Found(), [])
    units, processes = listing.found.units, defaultdict(list)
    if path.is_file() and JSONL_NAME.fullmatch(path.name):
        listing.found.processes[str(path.parent / process_of(path.name))] = [path.name]
    elif path.is_file() or is_capture(path):
        units[str(path)] = (str(path),)
    else:
        with os.scandir(path) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                if entry.is_dir():
                    if has_capture_name(entry.name):
                        units[entry.path] = (entry.path,)
                    else:
                        listing.folders.append(entry.path)
                elif JSONL_NAME.fullmatch(entry.name):
                    processes[process_of(entry.name)].append(entry.name)
                elif "_slice_" in entry.name and OP_SUMMARY.file_name.fullmatch(entry.name):
                    slices = str(path / "op_summary*_slice_*.csv")
                    units[slices] = (*units.get(slices, ()), entry.path)
                elif _may_be_readable(entry.name) and entry.is_file():
                    units[entry.path] = (entry.path,)
        listing.found.processes = {str(path / name): files for name, files in processes.items()}
    return listing
