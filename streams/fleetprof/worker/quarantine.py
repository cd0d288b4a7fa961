"""Finds the message that trips a bug of ours, so that it is rejected and its partition goes on."""

from collections.abc import Sequence
from itertools import takewhile

from fleetprof.worker.messages import Received


class Quarantine:
    """One for each partition number. It outlives the state that a failure spoils."""

    def __init__(self) -> None:
        # By topic and offset.
        self.guilty: dict[tuple[str, int], str] = {}
        self._suspects: set[tuple[str, int]] = set()

    def blame(self, messages: Sequence[Received], error: BaseException) -> None:
        places = {(message.topic, message.offset) for message in messages}
        if len(places) == 1:
            self.guilty[places.pop()] = f"the worker failed on it, which is a bug: {error!r:.300}"
        else:
            self._suspects = places

    def next_messages(self, inbox: Sequence[Received]) -> Sequence[Received]:
        """Suspects go in halves, so that each further failure halves their number."""
        if not self._suspects and not self.guilty:
            return inbox
        untried = list(takewhile(lambda message: (message.topic, message.offset) not in self.guilty, inbox))
        cleared = list(
            takewhile(lambda message: (message.topic, message.offset) not in self._suspects, untried)
        )
        return cleared or untried[: max(len(self._suspects) // 2, 1)]
