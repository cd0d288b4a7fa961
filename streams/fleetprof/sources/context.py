"""What every reader is given: the user's choices, and where to report problems and progress."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import polars as pl

from fleetprof.errors import BadInputError, Problem
from fleetprof.records.session import Session

MAX_PROBLEMS_A_FILE = 20


class IncompleteError(BadInputError):
    """Part of the run could be read from here, and another copy may have all of it."""


@dataclass(frozen=True)
class Overrides:
    """`host` and `device` fill in what a capture does not state; `workload` and `labels` win over it."""

    host: str | None = None
    device: int | None = None
    workload: str | None = None
    labels: dict[str, str] = field(default_factory=dict)

    def applied_to(self, session: Session) -> Session:
        labels = session.labels | self.labels
        return replace(session, workload=self.workload or session.workload, labels=labels)


@dataclass(frozen=True)
class Context:
    overrides: Overrides
    with_pmu: bool
    on_problem: Callable[[Problem], None]
    # Takes the number of bytes read since the last call.
    advance: Callable[[int], None]
    has_another_copy: bool = False
    with_memory: bool = True

    def prefer_another_copy(self, cause: str) -> None:
        """Returns only if what is being read is the best there is."""
        if self.has_another_copy:
            raise IncompleteError(cause)

    def reject(self, place: Path | str, cause: str) -> None:
        self.on_problem(Problem(str(place), cause))

    def note(self, place: Path | str, cause: str) -> None:
        self.on_problem(Problem(str(place), cause, rejected=False))


class RowProblems:
    """Reports one file's first bad rows when the `with` block ends, and counts the rest."""

    def __init__(self, path: Path, context: Context) -> None:
        self._path = path
        self._context = context
        self._first: list[tuple[str, int, str]] = []
        self._count = 0

    def __enter__(self) -> Self:
        return self

    def add(self, faulty: pl.DataFrame, unit: str = "line") -> None:
        """Takes rows with a `number` (in `unit`s) and a `cause`."""
        self._count += faulty.height
        earliest = faulty.select("number", "cause").sort("number").head(MAX_PROBLEMS_A_FILE)
        self._first += [(unit, number, cause) for number, cause in earliest.iter_rows()]
        self._first = sorted(self._first)[:MAX_PROBLEMS_A_FILE]

    def __exit__(self, *_: object) -> None:
        for unit, number, cause in self._first:
            self._context.reject(f"{self._path}, {unit} {number}", cause)
        if self._count > len(self._first):
            shown = len(self._first)
            self._context.reject(self._path, f"{self._count:,} problems in all, of which {shown} are shown")
