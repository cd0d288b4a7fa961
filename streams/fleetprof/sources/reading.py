"""Reads whatever the user points at: each run once, from its best export."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fleetprof.errors import BadInputError, Problem
from fleetprof.records.framing import Recording
from fleetprof.records.session import UNKNOWN_HOST
from fleetprof.sources.context import Context, IncompleteError, Overrides
from fleetprof.sources.discovery import Export, Run, cause_of, find_runs
from fleetprof.sources.formats import MEMORY_FORMATS
from fleetprof.sources.memory_of_run import add_memory, drop_memory

__all__ = ["Overrides", "read_paths"]


def read_paths(
    paths: Iterable[Path],
    overrides: Overrides,
    on_problem: Callable[[Problem], None],
    on_progress: Callable[[int, int], None] | None = None,
    with_pmu: bool = True,
    with_memory: bool = True,
) -> Iterator[Recording]:
    """One recording a device and run, with one capture in memory at a time.

    Never raises for bad input: that goes to `on_problem`, and the rest is read. `on_progress` gets the bytes
    done and the bytes in all. Without `with_pmu`, PMU metrics are not read, and likewise for memory.
    """
    runs = find_runs(paths, on_problem)
    sizes = [_size(run[0]) for run in runs]
    progress = _Progress(sum(sizes), on_progress)
    context = Context(overrides, with_pmu, on_problem, progress.advance, with_memory=with_memory)
    seen = _SeenRuns(context)
    for run, size in zip(runs, sizes, strict=True):
        progress.limit += size
        export, recordings = read_run(run, context)
        progress.advance(size)
        while recordings:
            if seen.is_new(recordings[0], export):
                yield recordings[0]
            del recordings[0]


def read_run(run: Run, context: Context) -> tuple[Export, list[Recording]]:
    """The first export that can be read whole, else the first that can in part; and its recordings."""
    if run[0].format in MEMORY_FORMATS and not context.with_memory:
        context.note(run[0].place, "it holds memory records and no tasks: --view memory shows them")
        return run[0], []
    attempts = [(export, len(run) > 1) for export in run]
    while True:
        export, has_another_copy = attempts.pop(0)
        try:
            recordings = export.format.read(export.files, replace(context, has_another_copy=has_another_copy))
        except (BadInputError, OSError) as error:
            if isinstance(error, IncompleteError):
                attempts.append((export, False))
            if not attempts:
                context.reject(export.place, cause_of(error))
                return export, []
            context.note(export.place, f"{cause_of(error)}; reading {attempts[0][0].name} instead")
        else:
            if absent := export.absent_slices:
                context.reject(export.place, f"the table is incomplete: it lacks {absent} of its slices")
            if context.with_memory:
                add_memory(export, recordings, context)
            else:
                drop_memory(recordings)
            return export, recordings


def _size(export: Export) -> int:
    with suppress(OSError):
        return sum(path.stat().st_size for path in export.files)
    return 0


class _Progress:
    def __init__(self, total: int, on_progress: Callable[[int, int], None] | None) -> None:
        # Where the present run ends. A fallback reads more bytes than were planned.
        self.limit = 0
        self._done = 0
        self._total = total
        self._on_progress = on_progress

    def advance(self, size: int) -> None:
        self._done = min(self._done + size, self.limit)
        if self._on_progress:
            self._on_progress(self._done, self._total)


class _SeenRuns:
    """Knows a run that was copied, or exported twice, to places that discovery cannot connect."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._files: dict[tuple[str, int], dict[str, Path]] = {}

    def is_new(self, recording: Recording, export: Export) -> bool:
        # JSON records name their own sessions, and files of one session may hold different records.
        if export.format.export_name is None and export.format not in MEMORY_FORMATS:
            return True
        source = recording.source
        hosts = self._files.setdefault((source.session, source.device), {})
        for host, path in hosts.items():
            if host == source.host or UNKNOWN_HOST in (host, source.host):
                cause = f"device {source.device} is the same run as in {path}, and counts once"
                self._context.note(export.place, cause)
                return False
        hosts[source.host] = export.place
        return True
