"""Finds the runs under some paths, and for each the exports that it can be read from."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from fleetprof.errors import BadInputError, Problem
from fleetprof.sources.folders import (
    DEVICE_FOLDER,
    capture_of,
    capture_of_part,
    framework_capture_of,
    is_capture,
    is_framework_export,
    slice_number,
    spelled_out,
    stamp,
    table_name,
    why_no_task_table,
)
from fleetprof.sources.formats import (
    DB,
    FORMATS,
    KERNEL_DETAILS,
    MEMORY_CSV,
    MSMONITOR,
    OP_SUMMARY,
    Format,
    format_found,
    format_named,
)
from fleetprof.sources.msmonitor import process_of


@dataclass(frozen=True)
class Export:
    """One copy of a run: a file, the slices of one table, or a capture's raw slices or intermediate dbs."""

    format: Format
    files: tuple[Path, ...]
    # The copies of the run's memory, best first.
    memory: tuple["Export", ...] = ()

    @property
    def place(self) -> Path:
        return capture_of_part(self.files[0]) if self.format.parts_in else self.files[0]

    @property
    def name(self) -> str:
        return f"the {self.format.title}" if self.format.parts_in else self.files[0].name

    @property
    def absent_slices(self) -> int:
        numbers = [number for path in self.files if (number := slice_number(path)) is not None]
        return max(numbers) + 1 - len(numbers) if numbers and self.format is OP_SUMMARY else 0


# A run's exports, best first.
Run = list[Export]


def find_runs(paths: Iterable[Path], on_problem: Callable[[Problem], None]) -> list[Run]:
    files: dict[Path, tuple[Path, Format]] = {}
    for path in paths:
        try:
            for file, format in _files_under(path, on_problem):
                files.setdefault(file.resolve(), (file, format))
        except (BadInputError, OSError) as error:
            on_problem(Problem(str(path), cause_of(error)))
    return _runs(_exports(files.values()))


def cause_of(error: Exception) -> str:
    return f"it cannot be read: {error.strerror}" if isinstance(error, OSError) else str(error)


def _files_under(path: Path, on_problem: Callable[[Problem], None]) -> list[tuple[Path, Format]]:
    path.stat()
    if path.is_file():
        return [(path, format_named(path))]
    if not path.is_dir():
        raise BadInputError("it is neither a file nor a folder: save a pipe's output to a file first")
    found, captures = [], []
    for folder, names in _walk(path, on_problem):
        captures += [folder] if is_capture(spelled_out(folder)) else []
        files = (folder / name for name in names)
        found += [(file, format) for file in files if (format := format_found(file)) and file.is_file()]
    for capture in captures:
        found += [
            (file, format) for format in FORMATS if format.parts_in for file in format.parts_in(capture)
        ]

    bare = _without_export(captures, found)
    for capture in bare:
        on_problem(Problem(str(capture), why_no_task_table(capture)))
    if not found and not bare:
        titles = ", ".join(format.title for format in FORMATS)
        raise BadInputError(f"the folder holds nothing that can be read ({titles})")
    return found


def _without_export(captures: list[Path], found: list[tuple[Path, Format]]) -> list[Path]:
    """The captures that must be reported, since nothing in them can be read."""
    folders = {spelled_out(file).parent for file, format in found if format.export_name}
    holding = {parent for folder in folders for parent in (folder, *folder.parents)}
    bare = {spelled_out(capture): capture for capture in captures if spelled_out(capture) not in holding}
    # A framework's export, or the message that it has none, covers the msprof captures inside it.
    covering = {*bare, *map(capture_of, folders)} - {None}
    return [capture for whole, capture in bare.items() if framework_capture_of(whole) not in covering]


def _walk(top: Path, on_problem: Callable[[Problem], None]) -> Iterator[tuple[Path, list[str]]]:
    """Follows links, and enters each folder once."""

    def report(error: OSError) -> None:
        on_problem(Problem(error.filename, cause_of(error)))

    seen = set()
    for name, folders, files in os.walk(top, onerror=report, followlinks=True):
        folder = Path(name)
        raw_slices = folder.name == "data" and DEVICE_FOLDER.fullmatch(folder.parent.name)
        if (real := folder.resolve()) in seen or raw_slices:
            folders.clear()
            continue
        seen.add(real)
        folders.sort()
        yield folder, sorted(files)


def _exports(files: Iterable[tuple[Path, Format]]) -> list[Export]:
    """Joins the slices of each table. One export's slices may have stamps some seconds apart."""
    exports: list[Export] = []
    slices: dict[tuple[Path, str], list[tuple[int, int, Path]]] = defaultdict(list)
    parts: dict[tuple[Path, Format], list[Path]] = defaultdict(list)
    for path, format in files:
        if format.parts_in:
            parts[capture_of_part(path), format].append(path)
        elif format is MEMORY_CSV and format.file_name.fullmatch(path.name):
            parts[spelled_out(path).parent, format].append(path)
        elif format is MSMONITOR:
            parts[spelled_out(path).with_name(process_of(path.name)), format].append(path)
        elif format is OP_SUMMARY and (number := slice_number(path)) is not None:
            slices[path.parent, table_name(path)].append((stamp(path), number, path))
        else:
            exports.append(Export(format, (path,)))
    exports += [Export(format, tuple(paths)) for (_, format), paths in parts.items()]
    for family in slices.values():
        tables: list[dict[int, Path]] = []
        for _, number, path in sorted(family):
            if not tables or number <= max(tables[-1]):
                tables.append({})
            tables[-1][number] = path
        exports += [Export(OP_SUMMARY, tuple(table.values())) for table in tables]
    return exports


def _preference(export: Export) -> tuple[bool, int, int]:
    return export.absent_slices > 0, FORMATS.index(export.format), -stamp(export.files[0])


def _place_of_run(export: Export) -> Path:
    """The capture, for a file with the name and place that the profiler gives it; else the file itself."""
    if export.format.parts_in:
        return spelled_out(export.place)
    path, name = spelled_out(export.files[0]), export.format.export_name
    capture = capture_of(path.parent) if name and name.fullmatch(path.name) else None
    # Only msprof's db lies at the top of a capture. What else is there, a user gathered.
    misplaced = (capture == path.parent) != path.name.startswith("msprof_")
    gathered_ranks = export.format is DB and len(list(path.parent.glob("ascend_*_profiler_*.db"))) > 1
    return path if capture is None or misplaced or gathered_ranks else capture


def _join_loose_memory(runs: dict[Path, Run]) -> None:
    """Memory tables outside a capture belong to the task table beside them, if there is only one."""
    beside: dict[Path, list[Path]] = defaultdict(list)
    for place, (export, *_) in runs.items():
        if export.format in (OP_SUMMARY, KERNEL_DETAILS, DB, MEMORY_CSV):
            beside[spelled_out(export.files[0]).parent].append(place)
    for places in beside.values():
        loose = [place for place in places if all(export.format is MEMORY_CSV for export in runs[place])]
        if len(tasks := [place for place in places if place not in loose]) == len(loose) == 1:
            runs[tasks[0]] += runs.pop(loose[0])


def _with_memory(run: Run) -> Run:
    """Memory tables are no copy of the tasks, but go with each. A framework's hold more than msprof's."""
    copies = [export for export in run if export.format in (DB, MEMORY_CSV)]
    copies.sort(key=lambda export: not is_framework_export(export.files[0]))
    tasks = [replace(export, memory=tuple(copies)) for export in run if export.format is not MEMORY_CSV]
    return tasks or copies


def _runs(exports: list[Export]) -> list[Run]:
    """The exports in one capture are one run. Any other is a run by itself."""
    runs: dict[Path, Run] = defaultdict(list)
    for export in exports:
        runs[_place_of_run(export)].append(export)

    inner_captures: dict[Path, list[Path]] = defaultdict(list)
    for capture in runs:
        if (outer := framework_capture_of(capture)) in runs:
            inner_captures[outer].append(capture)
    for outer, inner in inner_captures.items():
        # The framework's export joins all its msprof captures, so only a lone one is another copy of it.
        if len(list(outer.glob("PROF_*"))) == 1:
            runs[outer] += runs[inner[0]]
        for capture in inner:
            del runs[capture]

    _join_loose_memory(runs)
    ranked = {place: _with_memory(sorted(run, key=_preference)) for place, run in runs.items()}
    # Loose copies of one run show only when read, and then the first counts: so the best goes first.
    return [ranked[place] for place in sorted(ranked, key=lambda p: (p.parent, _preference(ranked[p][0]), p))]
