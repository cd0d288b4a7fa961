"""Tells from a capture's files whether its profiler and its exporter have finished."""

import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fleetprof.collector.watch_state import short_hash
from fleetprof.sources.discovery import Export
from fleetprof.sources.folders import SLICE

_FRAMEWORK_OUTPUT = "ASCEND_PROFILER_OUTPUT"
_LINES_OF_TEXT = (".csv", ".jsonl", ".ndjson")


@dataclass
class Survey:
    """The files of a capture at one moment."""

    files: dict[Path, os.stat_result]
    # Each comes before those inside it.
    folders: list[Path]

    @classmethod
    def of(cls, paths: Iterable[str]) -> "Survey":
        survey, entered = cls({}, []), set()
        waiting = [Path(path) for path in paths]
        while waiting:
            path = waiting.pop()
            # Files come and go while a profiler works. What cannot be listed, the reader reports.
            with suppress(OSError):
                if not path.is_dir():
                    survey.files[path] = path.stat() if path.exists() else path.lstat()
                else:
                    survey.folders.append(path)
                    if (inode := path.stat()[1:3]) not in entered:
                        entered.add(inode)
                        waiting += path.iterdir()
        return survey

    @cached_property
    def fingerprint(self) -> str:
        files = sorted((str(path), stat.st_size, stat.st_ctime_ns) for path, stat in self.files.items())
        return short_hash(files, sorted(map(str, self.folders)))

    @property
    def changed_ns(self) -> int:
        """Unlike the time of modification, this is not carried over by a copy."""
        return max((stat.st_ctime_ns for stat in self.files.values()), default=0)

    @property
    def age_seconds(self) -> float:
        return time.time() - self.changed_ns / 1e9

    def named(self, *prefixes: str) -> list[Path]:
        return [path for path in self.files if path.name.startswith(prefixes)]

    def has_folder(self, *names: str) -> bool:
        return any(folder.name in names for folder in self.folders)


def why_unfinished(survey: Survey) -> str | None:
    """For a capture whose recording has not ended. It must not be taken, however long it stays so."""
    return next(_signs_of_recording(survey), None)


def _signs_of_recording(survey: Survey) -> Iterator[str]:
    ended = {path.parent for path in survey.named("end_info")}
    for path in survey.named("start_info"):
        if path.parent not in ended:
            yield f"{path.parent.name} has no end_info: the run was aborted, or is still going on"
    for path, stat in survey.files.items():
        if SLICE.fullmatch(path.name) and stat.st_size < _declared_size(path):
            yield f"the raw slice {path.name} is shorter than its .done file says"
    if survey.has_folder("FRAMEWORK") and not survey.named("profiler_info"):
        yield "it has no profiler_info file: the run was aborted, or is still going on"


def _twin(raw_slice: Path) -> Path:
    return raw_slice.with_name(f"{raw_slice.name}.done")


def _declared_size(raw_slice: Path) -> int:
    with suppress(OSError), _twin(raw_slice).open("rb") as file:
        if found := re.search(rb"filesize:(\d+)", file.read(256)):
            return int(found[1])
    return 0


def is_analysed(survey: Survey) -> bool:
    """PyTorch's parser has ended, though perhaps by failing. No better export will come."""
    return bool(survey.named("analyse.done"))


def writer_may_be_working(survey: Survey) -> bool:
    """A raw slice, or PyTorch's parser, was begun and has not been seen to end."""
    open_slice = any(SLICE.fullmatch(path.name) and _twin(path) not in survey.files for path in survey.files)
    parsing = survey.has_folder("FRAMEWORK") and survey.has_folder(_FRAMEWORK_OUTPUT)
    return (open_slice or parsing) and not is_analysed(survey)


def export_may_follow(survey: Survey) -> bool:
    """msprof has begun on it and has no task table yet. It may be silent for minutes between files."""
    begun = survey.has_folder("sqlite", "mindstudio_profiler_output") or survey.named("all_file.complete")
    return bool(begun) and not survey.named("op_summary", "kernel_details", "analyse.done")


def lacks_end_marker(survey: Survey) -> bool:
    """As a copy of a framework's export may, or the export of an old release."""
    return survey.has_folder(_FRAMEWORK_OUTPUT) and not is_analysed(survey)


def why_half_written(export: Export) -> str | None:
    if absent := export.absent_slices:
        return f"{export.name} lacks {absent} of its slices"
    for path in export.files:
        if path.suffix.lower() in _LINES_OF_TEXT and path.stat().st_size:
            with path.open("rb") as file:
                file.seek(-1, os.SEEK_END)
                if file.read() not in (b"\n", b"\r", b"}"):
                    return f"{path.name} stops in the middle of a line"
    return None
