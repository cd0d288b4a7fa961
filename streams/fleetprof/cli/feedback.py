"""Problems, notes and progress, all on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from fleetprof.errors import Problem
from fleetprof.wording import printable

_QUIET_SECONDS = 1
_PLAIN_PROGRESS_SECONDS = 10


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


class Problems:
    """Prints each as it comes, and remembers whether any input was rejected."""

    def __init__(self) -> None:
        self.any_rejected = False

    def __call__(self, problem: Problem) -> None:
        self.any_rejected |= problem.rejected
        say(f"{'error' if problem.rejected else 'note'}: {problem}")

    def exit(self) -> None:
        click.get_current_context().exit(int(self.any_rejected))


@contextmanager
def progress(what: str) -> Iterator[Callable[[float, float], None]]:
    """Yields a function of (done, in all). Short work shows nothing; a log gets a line now and then."""
    shown_at = time.monotonic()
    bar = None

    def update(done: float, total: float) -> None:
        nonlocal shown_at, bar
        waited = time.monotonic() - shown_at
        if not sys.stderr.isatty():
            if waited >= _PLAIN_PROGRESS_SECONDS and total:
                say(f"{what}: {done / total:.0%}")
                shown_at = time.monotonic()
        elif waited >= _QUIET_SECONDS:
            if not bar:
                from rich.console import Console
                from rich.progress import Progress

                bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
                bar.add_task(what)
                bar.start()
            bar.update(bar.task_ids[0], completed=done, total=total or None)

    try:
        yield update
    finally:
        if bar:
            bar.stop()
