"""The sessions that an engine knows, and which of their frames it takes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import orjson
import polars as pl

from fleetprof.engine.arrays import Array
from fleetprof.engine.limits import Limits
from fleetprof.engine.ranges import Ranges
from fleetprof.engine.tally import NO_SLOT, Tally
from fleetprof.errors import BadInputError
from fleetprof.records.frame import Frame
from fleetprof.records.kinds import TOPICS
from fleetprof.records.results import ORIGIN
from fleetprof.records.session import Session, Source

State = Literal["open", "silent", "ended"]

# A session's end often overtakes its last frames on the other topics, which are then not yet lost.
OTHER_TOPICS_SECONDS = 5
MISSING_FRAMES = "their frames have not arrived"


@dataclass(frozen=True)
class StoredSession:
    """What the store remembers of a session that the engine does not hold."""

    reading: str | None
    ended: bool


@dataclass
class Tracked:
    slot: int
    source: Source
    reading: str | None
    session: Session = field(default_factory=Session)
    state: State = "open"
    arrived: dict[str, Ranges] = field(default_factory=lambda: {topic: Ranges() for topic in TOPICS})
    # The watermarks that frames claim, and those that hold because no earlier frame is missing.
    claimed: dict[str, int] = field(default_factory=lambda: dict.fromkeys(TOPICS, 0))
    watermarks: dict[str, int] = field(default_factory=lambda: dict.fromkeys(TOPICS, 0))
    # From the last frame: how many records were sent on each topic.
    totals: dict[str, int] | None = None
    heard_at: float = 0.0
    latest_window_ns: int | None = None
    # The record number that follows the furthest frame taken on the memory topic.
    memory_reached: int = 0
    memory_samples: int = 0
    has_ledger: bool = False


class Sessions:
    """Each session has a slot, a small number that stands for it in arrays and is reused after it."""

    def __init__(self, limits: Limits, tally: Tally) -> None:
        self._limits = limits
        self._tally = tally
        self.by_slot: dict[int, Tracked] = {}
        self._by_source: dict[Source, Tracked] = {}
        self._free_slots: list[int] = []
        self._changed: set[int] = set()

    @property
    def slots(self) -> int:
        """More than any slot in use."""
        return len(self.by_slot) + len(self._free_slots)

    def __contains__(self, source: Source) -> bool:
        return source in self._by_source

    def admit(self, frame: Frame, stored: Mapping[int, StoredSession], clock: float) -> Tracked | None:
        """The frame's session, or None for a repeat. Raises BadInputError for a frame it cannot take."""
        tracked = self._by_source.get(frame.source) or self._open(frame, stored.get(frame.source.id))
        if tracked.state == "ended" and (tracked.reading or frame.reading):
            reason = (
                "sent again" if tracked.reading == frame.reading else "another reading of an ended session"
            )
            self._tally.add(tracked.slot, "record", "duplicate", frame.size, reason)
            return None
        if tracked.reading != frame.reading:
            raise BadInputError(
                f"{frame.source} is unfinished as {tracked.reading or 'JSON'} and cannot go on as "
                f"{frame.reading or 'JSON'}: send it again in the first form"
            )
        if frame.reading and not self._number(tracked, frame):
            self._tally.add(tracked.slot, "record", "duplicate", frame.size, "sent again")
            return None
        tracked.heard_at = clock
        if frame.session and frame.session != tracked.session:
            tracked.session = frame.session
            self._changed.add(tracked.slot)
        self._set_state(tracked, "ended" if self._completes(tracked, frame) else "open")
        return tracked

    def _open(self, frame: Frame, stored: StoredSession | None) -> Tracked:
        if stored and not stored.ended and (stored.reading or frame.reading):
            raise BadInputError(
                f"{frame.source} is unfinished in the store, from another partition or command, so that its "
                "repeats cannot be told: send it again the way it was first sent"
            )
        if len(self.by_slot) >= self._limits.sessions:
            raise BadInputError(f"the partition already has {self._limits.sessions} unfinished sessions")
        slot = self._free_slots.pop() if self._free_slots else len(self.by_slot)
        tracked = self._hold(Tracked(slot, frame.source, frame.reading, frame.session or Session()))
        if stored and stored.ended:
            tracked.state, tracked.reading = "ended", stored.reading
        else:
            self._changed.add(slot)
        return tracked

    def _hold(self, tracked: Tracked) -> Tracked:
        self.by_slot[tracked.slot] = self._by_source[tracked.source] = tracked
        return tracked

    def _number(self, tracked: Tracked, frame: Frame) -> bool:
        """Notes the frame's record numbers. False if they have all been seen."""
        ranges, stop = tracked.arrived[frame.topic], frame.first + frame.size
        # An empty frame only says how far its source has got, as when a collector has had to drop frames.
        held = ranges.holds(frame.first, stop) if frame.size else frame.first <= ranges.sent
        if held:
            return False
        if held is None:
            raise BadInputError(f"the frame repeats only part of earlier frames of {frame.source}")
        if len(ranges.edges) > 2 * self._limits.gaps and frame.first not in ranges.edges:
            raise BadInputError(f"{frame.source} already has {self._limits.gaps} gaps in its frames")
        missing = ranges.missing
        ranges.add(frame.first, stop)
        self._tally.add(tracked.slot, "record", "lost", ranges.missing - missing, MISSING_FRAMES)
        tracked.totals = frame.totals or tracked.totals
        tracked.claimed[frame.topic] = max(tracked.claimed[frame.topic], frame.watermark_ns)
        if not ranges.missing:
            tracked.watermarks[frame.topic] = tracked.claimed[frame.topic]
        return True

    @staticmethod
    def _completes(tracked: Tracked, frame: Frame) -> bool:
        if tracked.reading is None:
            # Another topic's JSON may trail the `session_end` without reopening the session.
            return frame.ends or (tracked.state == "ended" and frame.topic != "tasks")
        totals = tracked.totals
        return totals is not None and all(
            each.taken >= max(each.sent, totals[t]) for t, each in tracked.arrived.items()
        )

    def _set_state(self, tracked: Tracked, state: State) -> None:
        if tracked.state != state:
            tracked.state = state
            self._changed.add(tracked.slot)

    def notice_silence(self, clock: float) -> None:
        for tracked in self.by_slot.values():
            if (
                tracked.totals
                and tracked.state != "ended"
                and clock - tracked.heard_at > OTHER_TOPICS_SECONDS
            ):
                for topic, ranges in tracked.arrived.items():
                    unseen = max(tracked.totals[topic] - ranges.sent, 0)
                    ranges.sent += unseen
                    self._tally.add(tracked.slot, "record", "lost", unseen, MISSING_FRAMES)
            if tracked.state == "open" and clock - tracked.heard_at > self._limits.wait_seconds:
                self._set_state(tracked, "silent")

    def silent_slots(self) -> list[int]:
        """Those silent the longest come first."""
        silent = [(t.heard_at, slot) for slot, t in self.by_slot.items() if t.state == "silent"]
        return [slot for _, slot in sorted(silent)]

    def to_forget(self, clock: float) -> list[int]:
        """Sessions that the store can answer for from now on."""
        has_room = len(self.by_slot) < self._limits.sessions // 2

        def is_over(tracked: Tracked) -> bool:
            quiet = clock - tracked.heard_at
            if tracked.state == "ended":
                # JSON has no totals, so its other topics get some time to arrive.
                patience = self._limits.ledger_seconds if tracked.has_ledger and has_room else 0
                return bool(tracked.reading) or quiet > max(patience, self._limits.wait_seconds)
            return quiet > self._limits.forget_seconds

        over = {slot for slot, tracked in self.by_slot.items() if is_over(tracked)}
        # Near the cap, sessions that are probably dead make room for new ones.
        surplus = len(self.by_slot) - len(over) - self._limits.sessions * 9 // 10
        return sorted(over.union(self.silent_slots()[:surplus]) if surplus > 0 else over)

    def forget(self, slots: list[int]) -> None:
        for slot in slots:
            del self._by_source[self.by_slot.pop(slot).source]
        self._free_slots += slots

    def origins(self, slots: Array) -> pl.DataFrame:
        """For each slot, the columns that name its session in result rows. NO_SLOT gives nulls."""
        present = np.flatnonzero(np.bincount(slots - NO_SLOT)) + NO_SLOT
        rows = [
            (
                t.source.id,
                t.source.host,
                t.source.device,
                t.source.session,
                t.session.workload,
                t.latest_window_ns,
            )
            if (t := self.by_slot.get(slot))
            else (None,) * (len(ORIGIN) + 1)
            for slot in present.tolist()
        ]
        origins = pl.DataFrame(rows, {**ORIGIN, "latest_window_ns": pl.Int64}, orient="row")
        return origins[np.searchsorted(present, slots)]

    def drain(self) -> pl.DataFrame:
        """A row for each session that has opened or changed."""
        rows = [
            (
                t.slot,
                t.session.chip,
                orjson.dumps(t.session.labels).decode(),
                t.reading,
                t.state,
                t.session.rank,
            )
            for t in map(self.by_slot.__getitem__, self._changed)
        ]
        self._changed.clear()
        texts = dict.fromkeys(("chip", "labels", "reading", "state"), pl.String)
        return pl.DataFrame(rows, {"slot": pl.Int32, **texts, "rank": pl.Int64}, orient="row")

    def save(self) -> list[dict[str, Any]]:
        # orjson would also write the id that a Source caches.
        return [
            vars(t) | {"source": [t.source.host, t.source.device, t.source.session]}
            for t in self.by_slot.values()
        ]

    def restore(self, saved: list[dict[str, Any]]) -> None:
        for fields in saved:
            typed: dict[str, Any] = {
                "source": Source(*fields["source"]),
                "session": Session(**fields["session"]),
                "arrived": {topic: Ranges(**ranges) for topic, ranges in fields["arrived"].items()},
            }
            self._hold(Tracked(**(fields | typed)))
        self._free_slots = sorted(set(range(max(self.by_slot, default=0))) - set(self.by_slot))
