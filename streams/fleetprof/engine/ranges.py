"""Which of a source's record numbers have arrived on one topic."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field


@dataclass
class Ranges:
    # Where each range that has arrived starts and stops, in one sorted list.
    edges: list[int] = field(default_factory=list)
    taken: int = 0
    # How many records the source is known to have sent.
    sent: int = 0

    @property
    def missing(self) -> int:
        return self.sent - self.taken

    def holds(self, start: int, stop: int) -> bool | None:
        """True if all of these numbers have arrived, False if none has, None if some have."""
        place = bisect_right(self.edges, start)
        return bool(place % 2) if place == bisect_left(self.edges, stop) else None

    def add(self, start: int, stop: int) -> None:
        """Records a range of which nothing has arrived. An edge that it shares with a neighbour goes."""
        low, high = bisect_left(self.edges, start), bisect_right(self.edges, stop)
        self.edges[low:high] = sorted({start} ^ {stop} ^ set(self.edges[low:high]))
        self.taken += stop - start
        self.sent = max(self.sent, stop)
