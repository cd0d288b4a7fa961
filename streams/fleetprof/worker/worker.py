"""A Kafka worker's decisions: what to claim, fetch, commit and publish, and when."""

import logging
import time
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from fleetprof.broker.sender import Sender
from fleetprof.broker.settings import KafkaSettings
from fleetprof.broker.topics import REJECTED, RESULTS, BrokerUnavailableError, Layout, ensure_topics
from fleetprof.errors import FleetprofError
from fleetprof.records.kinds import TOPICS
from fleetprof.server.metrics import Metrics
from fleetprof.server.series import DEFAULT_BUDGET
from fleetprof.store.files import StoreUnavailableError
from fleetprof.store.store import Store
from fleetprof.store.table import RETENTION_DAYS
from fleetprof.worker import outbox
from fleetprof.worker.committer import Committer
from fleetprof.worker.lane import Lane, LaneOptions
from fleetprof.worker.partition import Fetch, Partition, PassFailedError
from fleetprof.worker.quarantine import Quarantine

log = logging.getLogger(__name__)

# A topic without its prefix, and a partition number.
Place = tuple[str, int]

_INBOX_BYTES_A_PARTITION = 2 * 2**20
_INBOX_BYTES = 32 * 2**20
# Past this much in results, the commit comes early.
_UNCOMMITTED_BYTES = 128 * 2**20
_RETRY_SECONDS = 1.0
_BROKER_CHECK_SECONDS = 10.0


@dataclass(frozen=True)
class WorkerOptions:
    kafka: KafkaSettings
    store: str
    group: str
    commit_seconds: float = 5.0
    session_timeout_seconds: float = 30.0
    series_budget: int = DEFAULT_BUDGET
    lane: LaneOptions = field(default_factory=LaneOptions)
    accept_partition_change: bool = False
    retention_days: int | None = None


class Worker:
    """Calls must not overlap, apart from reading `trouble` and `owns`."""

    def __init__(self, options: WorkerOptions, metrics: Metrics) -> None:
        self._options = options
        self._metrics = metrics
        self._store = Store(options.store, create=True)
        if options.retention_days:
            self._store.table.change_setting(RETENTION_DAYS, options.retention_days)
        log.info("the store keeps results for %d days", self._store.table.retention_days)
        self._committer = Committer(self._store, metrics)
        self._layout: Layout | None = None
        self._sender: Sender | None = None
        self._partitions: dict[int, Partition] = {}
        self._quarantines: defaultdict[int, Quarantine] = defaultdict(Quarantine)
        self._assigned: set[int] = set()
        self._unverified: set[int] = set()
        self._unpublished: list[Lane] = []
        # Offsets that the store has and Kafka has not. Kafka's copy serves lag monitors only.
        self.unacknowledged: dict[Place, int] = {}
        self._rewind_seen_at: float | None = None
        # The offsets at which the topics were last seen to end. The consumer replaces it at any time.
        self.ends: dict[Place, int] = {}
        self._ticked_at = self._committed_at = time.monotonic()
        self._retry_at = self._broker_checked_at = 0.0
        # Why the worker is not ready.
        self.trouble: str | None = "starting"
        # Set when the store refuses a commit: only the group can say whose partition it is.
        self.must_rejoin = False

    def connect(self) -> None:
        """Creates the topics, and refuses a partition count other than the one the store knows."""
        kafka = self._options.kafka
        layout = ensure_topics(kafka, (*TOPICS, RESULTS, REJECTED))
        self._broker_checked_at = time.monotonic()
        if layout == self._layout:
            return
        if self._layout:
            for number in list(self._partitions):
                self._drop(number)
            self._unverified = set(self._assigned)
            self._quarantines.clear()
        setting = f"partitions.{kafka.topic_prefix}"
        known = self._store.table.setting(setting)
        if known not in (None, layout.partitions) and (
            self._layout or not self._options.accept_partition_change
        ):
            raise FleetprofError(
                f"the topics had {known} partitions and now have {layout.partitions}, so devices have moved. "
                "Stop every worker, start one with --accept-partition-change, then start the rest. Sessions "
                "that were running keep their partition until their collector restarts"
            )
        self._store.table.change_setting(setting, layout.partitions)
        self._layout = layout

    def owns(self, number: int) -> bool:
        return number in self._partitions

    def assign(self, numbers: Collection[int]) -> None:
        self._assigned = set(numbers)
        log.info("assigned partitions %s", sorted(numbers))
        for number in self._partitions.keys() - self._assigned:
            self._drop(number)
        # A partition that we keep may have had another owner in between.
        self._unverified = set(self._assigned)
        self.must_rejoin = False

    def _drop(self, number: int) -> None:
        self._metrics.drop_lane(self._partitions.pop(number).lane.name)
        self.unacknowledged = {
            place: offset for place, offset in self.unacknowledged.items() if place[1] != number
        }

    def wanted(self) -> dict[Place, int]:
        """The offset to fetch next from each place that is not held back."""
        if self.trouble:
            return {}
        wanted: dict[Place, int] = {}
        for number, partition in self._partitions.items():
            if number in self._unverified or partition.inbox_bytes >= _INBOX_BYTES_A_PARTITION:
                continue
            ahead = partition.lane.engine.topic_ahead()
            # Holding a topic back helps only while the other has something to catch up with.
            if ahead and self._lag("pmu" if ahead == "tasks" else "tasks", number) == 0:
                ahead = None
            wanted |= {
                (topic, number): offset for topic, offset in partition.next_offsets.items() if topic != ahead
            }
        return wanted

    def receive(self, fetch: Fetch) -> None:
        if fetch.stop < fetch.start:
            # The topic ends before our offset. First rule out that it has been made anew.
            self._rewind_seen_at = self._rewind_seen_at or time.monotonic()
            if self._broker_checked_at < self._rewind_seen_at:
                self._broker_checked_at = 0
                return
            self._rewind_seen_at = None
            log.error("Kafka has lost the end of partition %d of %s", fetch.partition, fetch.topic)
        if partition := self._partitions.get(fetch.partition):
            partition.receive(fetch)
            self._metrics.uncommitted_messages += len(fetch.messages)

    def _lag(self, topic: str, number: int) -> int | None:
        end = self.ends.get((topic, number))
        return None if end is None else max(end - self._partitions[number].next_offsets[topic], 0)

    def is_due(self) -> bool:
        now = time.monotonic()
        if self.trouble:
            return now >= self._retry_at
        return (
            bool(self._unverified or self._full_inboxes())
            or now >= self._committed_at + self._options.commit_seconds
        )

    def _full_inboxes(self) -> list[Partition]:
        partitions = sorted(self._partitions.values(), key=lambda partition: -partition.inbox_bytes)
        if sum(partition.inbox_bytes for partition in partitions) >= _INBOX_BYTES:
            return partitions[: len(partitions) // 2 + 1]
        return [partition for partition in partitions if partition.inbox_bytes >= _INBOX_BYTES_A_PARTITION]

    def leave(self) -> None:
        """Commits what has been received, before the partitions go to someone else."""
        self.step(leaving=True)

    def step(self, leaving: bool = False) -> None:
        """Does what is due. While the store or Kafka fails, it fetches nothing and tries again later."""
        try:
            self._finish_commit()
            if not leaving:
                if (
                    self.trouble
                    or self._unverified
                    or time.monotonic() >= self._broker_checked_at + _BROKER_CHECK_SECONDS
                ):
                    self.connect()
                self._claim()
            for partition in self._full_inboxes():
                partition.process(self._store)
            overdue = time.monotonic() >= self._committed_at + self._options.commit_seconds
            uncommitted = sum(partition.uncommitted_bytes for partition in self._partitions.values())
            if leaving or overdue or uncommitted >= _UNCOMMITTED_BYTES:
                self._begin_commit()
                self._finish_commit()
        except PassFailedError as failure:
            self._unverified.add(_number_of(failure.partition.lane))
            self._drop(_number_of(failure.partition.lane))
        except (StoreUnavailableError, BrokerUnavailableError) as error:
            log.error("holding back: %s", error)
            self.trouble, self._retry_at = str(error), time.monotonic() + _RETRY_SECONDS
            self._ticked_at = time.monotonic()
        else:
            if self.trouble and self.trouble != "starting":
                log.info("recovered")
            self.trouble = None

    def _claim(self) -> None:
        assert self._layout
        names = {self._lane_name(number): number for number in self._assigned & self._unverified}
        started = time.monotonic()
        for name, number in list(names.items()):
            if number in self._partitions:
                if self._store.owns(name):
                    del names[name]
                else:
                    self._drop(number)
        if names:
            for name, checkpoint in self._store.claim(names).items():
                lane = Lane(name, self._options.lane, checkpoint)
                self._partitions[names[name]] = Partition(lane, self._layout, self._quarantines[names[name]])
                self._metrics.lanes = self._metrics.lanes | {name: lane.series}
                self._owe(lane)
            log.info("claimed partitions %s in %.2f s", sorted(names.values()), time.monotonic() - started)
        self._unverified = set()
        self._publish()

    def _lane_name(self, number: int) -> str:
        return f"{self._options.kafka.topic_prefix}/{number}"

    def _begin_commit(self) -> None:
        now = time.monotonic()
        # A long pause of this process is not time in which records could have come.
        elapsed, self._ticked_at = min(now - self._ticked_at, 2 * self._options.commit_seconds), now
        by_lane = {}
        for number, partition in self._partitions.items():
            partition.process(self._store)
            if all(self._lag(topic, number) == 0 for topic in TOPICS):
                partition.lane.engine.let_time_pass(elapsed)
            by_lane[partition.lane] = partition
        self._committed_at = now
        lags = {(topic, number): self._lag(topic, number) for number in self._partitions for topic in TOPICS}
        self._metrics.lag = {place: lag for place, lag in lags.items() if lag is not None}
        if self._layout and by_lane:
            budget, shard = self._options.series_budget // self._layout.partitions, min(self._partitions)
            self._committer.prepare(
                by_lane, budget, shard, lambda lane, results: by_lane[lane].fill_outbox(results)
            )

    def _finish_commit(self) -> None:
        """The order is the guarantee: the store first, and only then Kafka's offsets and the outbox."""
        while self._committer.is_pending:
            outcome = self._committer.commit()
            for number, partition in list(self._partitions.items()):
                if partition.lane in outcome.lost:
                    self._drop(number)
                    self.must_rejoin = True
            held = [partition.lane for partition in self._partitions.values()]
            for lane in outcome.lanes:
                if lane in held:
                    self._owe(lane)
                else:
                    self._metrics.drop_lane(lane.name)
        self._publish()

    def _owe(self, lane: Lane) -> None:
        number = _number_of(lane)
        self.unacknowledged |= {(topic, number): offset for topic, offset in lane.position["offsets"].items()}
        if lane.outbox.height:
            self._unpublished.append(lane)

    def _publish(self) -> None:
        if not self._unpublished:
            return
        sender = self._sender = self._sender or Sender(self._options.kafka)
        for lane in self._unpublished:
            for message in outbox.messages(lane.outbox):
                sender.send(message)
        try:
            sender.flush()
        except BrokerUnavailableError:
            self.close()
            raise
        for lane in self._unpublished:
            # The next checkpoint goes without it, which spares the lane's next owner the repeats.
            lane.outbox, lane.changed = lane.outbox.clear(), True
        self._unpublished = []

    def close(self) -> None:
        if self._sender:
            self._sender.close()
            self._sender = None


def _number_of(lane: Lane) -> int:
    return int(lane.name.rpartition("/")[2])
