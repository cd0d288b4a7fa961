"""One partition number of the three input topics: its lane, its offsets, and the messages it has received."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from fleetprof.broker.rejected import Rejection
from fleetprof.broker.topics import Layout
from fleetprof.engine.tally import NO_SLOT
from fleetprof.errors import FleetprofError
from fleetprof.records.frame import is_frame
from fleetprof.records.kinds import TOPICS
from fleetprof.records.results import Results
from fleetprof.store.store import Store
from fleetprof.worker import outbox
from fleetprof.worker.lane import Lane
from fleetprof.worker.messages import Received, decode_pass
from fleetprof.worker.quarantine import Quarantine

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


class PassFailedError(Exception):
    """The partition's state can no longer be trusted."""

    def __init__(self, partition: "Partition") -> None:
        self.partition = partition


class Partition:
    def __init__(self, lane: Lane, layout: Layout, quarantine: Quarantine) -> None:
        self.lane = lane
        self._quarantine = quarantine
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
        self.inbox_bytes += sum(_weight(message.value) for message in fetch.messages)

    def process(self, store: Store) -> None:
        """Takes the inbox through the engine. After StoreUnavailableError, call it again."""
        while self._inbox:
            first = self._inbox[0]
            if cause := self._quarantine.guilty.get((first.topic, first.offset)):
                self._reject(first.rejected(cause))
                self.lane.engine.tally.add(NO_SLOT, "message", "rejected", 1, "the worker failed on it")
                del self._inbox[0]
            else:
                del self._inbox[: self._run_pass(self._quarantine.next_messages(self._inbox), store)]
        self.inbox_bytes = 0
        if self.lane.position["offsets"] != self.next_offsets:
            self.lane.position["offsets"], self.lane.changed = dict(self.next_offsets), True

    def _run_pass(self, messages: Sequence[Received], store: Store) -> int:
        """Returns how many of the messages it took."""
        engine = self.lane.engine
        try:
            decoded, taken = decode_pass(messages)
            # The one step that is expected to fail, and it comes before any change.
            stored = store.sessions(engine.strangers(decoded.frames))
            refused = self.lane.process(decoded.frames, stored)
            rejections = [*decoded.rejections, *(decoded.rejection(*each) for each in refused)]
        except (FleetprofError, MemoryError):
            raise
        except (Exception, pl.exceptions.PanicException) as error:
            log.exception("%s failed on its input, and goes back to its checkpoint", self.lane.name)
            self._quarantine.blame(messages, error)
            raise PassFailedError(self) from error
        tally, refused_records = engine.tally, sum(frame.size for frame, _ in refused)
        tally.add(NO_SLOT, "message", "rejected", decoded.unreadable_frames, "the frame cannot be read")
        tally.add(NO_SLOT, "line", "rejected", decoded.bad_lines, "it is not a valid JSON record")
        tally.add(NO_SLOT, "record", "rejected", refused_records, "their session cannot take them")
        for rejection in rejections:
            self._reject(rejection)
        return taken

    def _reject(self, rejection: Rejection) -> None:
        place = f"offset {rejection.offset} of {rejection.topic} in {self.lane.name}"
        log.warning("rejected %s: %s", place, rejection.reason)
        self._rejections.append(rejection)
        self._rejected_bytes += len(rejection.value) + 1000

    def fill_outbox(self, results: Results) -> None:
        self.lane.outbox = outbox.fill(results, [rejection.to_message() for rejection in self._rejections])
        self._rejections, self._rejected_bytes = [], 0


def _weight(value: bytes) -> int:
    """JSON holds far fewer records than a frame of its size, and each pass has a fixed cost."""
    return 50 + len(value) // (1 if is_frame(value) else 12)
