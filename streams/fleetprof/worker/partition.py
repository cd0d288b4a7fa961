"""One partition number of the three input topics: its lane, its offsets, and the messages it has received."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from fleetprof.broker.rejected import Rejection
from fleetprof.broker.topics import Layout
from fleetprof.engine.tally import NO_SLOT
from fleetprof.records.kinds import TOPICS
from fleetprof.records.results import Results
from fleetprof.store.store import Store
from fleetprof.worker import outbox
from fleetprof.worker.lane import Lane
from fleetprof.worker.messages import Received, decode_pass

log = logging.getLogger(__name__)


@dataclass
class Fetch:
    """All that a topic's partition held from `start` up to `stop`. Some offsets hold no message."""

    topic: str
    partition: int
    start: int
    stop: int
    messages: Sequence[Received]
    # Offsets from `start` that Kafka had already deleted.
    expired: int = 0


class Partition:
    def __init__(self, lane: Lane, layout: Layout) -> None:
        self.lane = lane
        position = lane.position
        offsets = position.get("offsets", dict.fromkeys(TOPICS, 0))
        for topic, known_id in position.get("topic_ids", {}).items():
            if known_id != layout.ids[topic]:
                log.warning(
                    "the %s topic has been made anew, so %s reads it from its start", topic, lane.name
                )
                offsets[topic] = 0
        lane.position = {"offsets": dict(offsets), "topic_ids": layout.ids}
        # The next offset to fetch. The lane's own offsets follow when the inbox has been processed.
        self.next_offsets: dict[str, int] = offsets
        self.inbox_bytes = 0
        self._inbox: list[Received] = []
        self._rejections: list[Rejection] = []
        self._rejected_bytes = 0

    @property
    def uncommitted_bytes(self) -> int:
        return self.lane.engine.undrained_bytes + self._rejected_bytes

    def receive(self, fetch: Fetch) -> None:
        """A fetch that does not join up is dropped: the next one starts from the right offset again."""
        if fetch.start != self.next_offsets[fetch.topic]:
            return
        if fetch.expired:
            log.error(
                "Kafka deleted %d messages of %s before %s read them",
                fetch.expired,
                fetch.topic,
                self.lane.name,
            )
            self.lane.engine.tally.add(NO_SLOT, "message", "lost", fetch.expired, "Kafka deleted them unread")
        self.next_offsets[fetch.topic] = fetch.stop
        self._inbox += fetch.messages
        self.inbox_bytes += sum(len(message.value) + 200 for message in fetch.messages)

    def process(self, store: Store) -> None:
        """Takes the inbox through the engine. After StoreUnavailableError, call it again."""
        engine = self.lane.engine
        while self._inbox:
            decoded, taken = decode_pass(self._inbox)
            # The one step that can fail, and it comes before any change.
            stored = store.sessions(engine.strangers(decoded.frames))
            refused = self.lane.process(decoded.frames, stored)
            del self._inbox[:taken]
            tally = engine.tally
            tally.add(NO_SLOT, "message", "rejected", decoded.unreadable_frames, "the frame cannot be read")
            tally.add(NO_SLOT, "line", "rejected", decoded.bad_lines, "it is not a valid JSON record")
            tally.add(
                NO_SLOT,
                "record",
                "rejected",
                sum(f.size for f, _ in refused),
                "their session cannot take them",
            )
            for rejection in [*decoded.rejections, *(decoded.rejection(*each) for each in refused)]:
                log.warning(
                    "rejected offset %d of %s in %s: %s",
                    rejection.offset,
                    rejection.topic,
                    self.lane.name,
                    rejection.reason,
                )
                self._rejections.append(rejection)
                self._rejected_bytes += len(rejection.value) + 1000
        self.inbox_bytes = 0
        if self.lane.position["offsets"] != self.next_offsets:
            self.lane.position["offsets"], self.lane.changed = dict(self.next_offsets), True

    def fill_outbox(self, results: Results) -> None:
        self.lane.outbox = outbox.fill(results, [rejection.to_message() for rejection in self._rejections])
        self._rejections, self._rejected_bytes = [], 0
