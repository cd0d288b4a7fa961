"""Reads a capture that has stopped changing, unless there is reason to wait for more of it."""

from dataclasses import dataclass, field
from pathlib import Path

from fleetprof.collector.identity import Identity
from fleetprof.collector.readiness import (
    Survey,
    export_may_follow,
    is_analysed,
    why_half_written,
    why_unfinished,
)
from fleetprof.errors import Problem
from fleetprof.records.framing import Recording
from fleetprof.sources.context import Context
from fleetprof.sources.discovery import Run, cause_of, find_runs
from fleetprof.sources.formats import RAW, format_found
from fleetprof.sources.reading import read_run


@dataclass
class Taken:
    name: str
    survey: Survey
    recordings: list[Recording] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    read_files: set[Path] = field(default_factory=set)
    # Whether a reader's remarks leave it open that some data was not read.
    is_doubted: bool = False

    def reject(self, cause: str) -> None:
        self.problems.append(Problem(self.name, cause))


def take(name: str, survey: Survey, identity: Identity, given_up: bool, named: bool) -> Taken | None:
    """None if it may yet become whole. A file that the user `named` is read whatever it is called."""
    taken = Taken(name, survey)
    if cause := why_unfinished(survey):
        taken.reject(cause)
        return taken if given_up else None
    final = given_up or is_analysed(survey)
    try:
        is_whole = _read(taken, identity, final, named)
    except Exception as error:
        # One capture must not end the watch, or it would do so again after every restart.
        taken.recordings.clear()
        taken.reject(cause_of(error) if isinstance(error, OSError) else f"reading it failed: {error!r:.200}")
        is_whole = False
    return taken if is_whole or final else None


def _read(taken: Taken, identity: Identity, final: bool, named: bool) -> bool:
    survey = taken.survey
    paths = survey.folders[:1] or [path for path in sorted(survey.files) if named or format_found(path)]
    runs = find_runs(paths, taken.problems.append)
    is_whole = not any(problem.rejected for problem in taken.problems)
    for run in runs:
        if is_whole or final:
            is_whole &= _read_run(taken, run, identity, final)
    return is_whole


def _read_run(taken: Taken, run: Run, identity: Identity, final: bool) -> bool:
    if not final and export_may_follow(taken.survey):
        if run[0].format is not RAW:
            return False
        run = run[:1]
    elif not final:
        # A poorer export stands in for the best only when that has had its time.
        run = run[: next((place for place, each in enumerate(run, 1) if not each.format.parts_in), 1)]
    flaws = {export: why_half_written(export) for export in run}
    if not (usable := [export for export in run if not flaws[export]]):
        taken.reject(f"it is not sent, since {flaws[run[0]]}")
        return False
    problems: list[Problem] = []
    export, recordings = read_run(usable, Context(identity.overrides, True, problems.append, lambda _: None))
    passed_over = run[: run.index(export)]
    problems += [
        Problem(taken.name, f"{flaws[each]}; reading {export.name}") for each in passed_over if flaws[each]
    ]
    taken.problems += problems
    # That another format was read in place of the best leaves nothing out. Any other remark may.
    fallbacks = {str(each.place) for each in passed_over}
    taken.is_doubted |= any(problem.rejected or problem.place not in fallbacks for problem in problems)
    taken.recordings += [identity.named(recording, export.place) for recording in recordings]
    if recordings:
        taken.read_files.update(path for copy in export.memory for path in copy.files)
    if export.format.parts_in:
        # What cannot be decoded whole, an exporter may yet give.
        return bool(recordings) and not any(problem.rejected for problem in problems)
    taken.read_files.update(export.files)
    return bool(recordings)
