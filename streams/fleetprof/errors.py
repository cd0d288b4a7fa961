"""Errors whose message is meant for the user."""

from dataclasses import dataclass


class FleetprofError(Exception):
    """The command cannot go on. The message names the cause and, where there is one, the remedy."""


class BadInputError(FleetprofError):
    """A whole file or message is refused. Whatever else was given is still handled."""


@dataclass(frozen=True)
class Problem:
    """Something the user should know about an input. A rejection makes the exit status 1."""

    place: str
    cause: str
    rejected: bool = True

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}"
