"""Faust's Kafka consumer, changed so that the store, and not the group, decides where reading goes on.

Each fetch from a partition reaches the agents as one event that states the offsets it covers. So the worker
can prove continuity whatever Faust drops around a rebalance, and pays Faust's cost once a fetch.
"""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import aiokafka
from aiokafka.coordinator.assignors.range import RangePartitionAssignor
from aiokafka.errors import ConsumerStoppedError, KafkaError, NoOffsetForPartitionError, OffsetOutOfRangeError
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, ConsumerMessage

from fleetprof.worker.messages import Received
from fleetprof.worker.partition import Fetch
from fleetprof.worker.worker import Place, Worker, WorkerOptions

log = logging.getLogger(__name__)

_POLL_MS = 200
_KAFKA_CALL_SECONDS = 5


@dataclass
class Link:
    """What the consumer shares with the agents. The lock guards the worker."""

    options: WorkerOptions
    worker: Worker
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    undelivered: int = 0
    delivered: asyncio.Event = field(default_factory=asyncio.Event)
    has_work: asyncio.Event = field(default_factory=asyncio.Event)

    def place(self, tp: Any) -> Place:
        return tp.topic.rpartition(".")[2], tp.partition


@dataclass
class Poll:
    fetches: list[Fetch] = field(default_factory=list)
    ends: dict[Place, int] = field(default_factory=dict)


class ConsumerThread(driver.AIOKafkaConsumerThread):
    """Faust runs aiokafka on a thread of its own, which keeps heartbeats going while the engine works."""

    logger = logging.getLogger("faust")

    @property
    def _link(self) -> Link:
        return self.app.link  # type: ignore[attr-defined,no-any-return]

    def _create_worker_consumer(self, transport: Any) -> aiokafka.AIOKafkaConsumer:
        options = self._link.options
        session_ms = int(options.session_timeout_seconds * 1000)
        return aiokafka.AIOKafkaConsumer(
            **options.kafka.client_options,
            group_id=options.group,
            # It gives one member the same partition numbers of all three topics.
            partition_assignment_strategy=[RangePartitionAssignor],
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
            fetch_max_wait_ms=_POLL_MS,
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(session_ms // 5, 1000),
            rebalance_timeout_ms=max(session_ms, 10_000),
            request_timeout_ms=max(session_ms, 10_000) + 5_000,
            metadata_max_age_ms=30_000,
        )

    async def on_start(self) -> None:
        """Faust gives up if Kafka goes away just as the worker starts."""
        while not self.should_stop:
            try:
                await super().on_start()
                return
            except KafkaError as error:
                log.warning("cannot join the group yet: %r", error)
                await self._ensure_consumer().stop()
                await asyncio.sleep(1)

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Faust's warnings about idle partitions assume its own offsets."""

    async def poll(self, wanted: dict[Place, int], rejoin: bool) -> Poll:
        consumer = self._ensure_consumer()
        if rejoin:
            consumer._coordinator.request_rejoin()
        try:
            return await asyncio.wait_for(self._poll(consumer, wanted), _KAFKA_CALL_SECONDS)
        except (TimeoutError, NoOffsetForPartitionError):
            return Poll()
        except (KafkaError, ConsumerStoppedError) as error:
            if not consumer._closed:
                log.warning("cannot fetch: %r", error)
            await asyncio.sleep(_POLL_MS / 1000)
            return Poll()

    async def _poll(self, consumer: aiokafka.AIOKafkaConsumer, wanted: dict[Place, int]) -> Poll:
        assignment = _assignment(consumer)
        if assignment is None:
            await asyncio.sleep(_POLL_MS / 1000)
            return Poll()
        states = {tp: assignment.state_value(tp) for tp in assignment.tps}
        starts = {tp: start for tp in states if (start := wanted.get(self._link.place(tp))) is not None}
        consumer.pause(*(tp for tp, state in states.items() if tp not in starts and not state.paused))
        consumer.resume(*(tp for tp in starts if states[tp].paused))
        for tp, state in states.items():
            if not state.has_valid_position or state.position != starts.get(tp, state.position):
                consumer.seek(tp, starts.get(tp, 0))

        try:
            records = await consumer.getmany(timeout_ms=_POLL_MS)
        except OffsetOutOfRangeError as error:
            return Poll(
                [
                    await self._move_into_range(consumer, tp, starts[tp])
                    for tp in error.args[0]
                    if tp in starts
                ]
            )
        poll = Poll()
        # After a rebalance the records may start anywhere.
        if _assignment(consumer) is assignment:
            for tp, state in states.items():
                topic, number = self._link.place(tp)
                if state.lso is not None:
                    poll.ends[topic, number] = state.lso
                if tp in starts and state.position != starts[tp]:
                    messages = [
                        Received(topic, number, r.offset, r.key, r.value or b"") for r in records.get(tp, ())
                    ]
                    poll.fetches.append(Fetch(topic, number, starts[tp], state.position, messages))
        return poll

    async def _move_into_range(self, consumer: aiokafka.AIOKafkaConsumer, tp: Any, start: int) -> Fetch:
        first, end = (await consumer.beginning_offsets([tp]))[tp], (await consumer.end_offsets([tp]))[tp]
        return Fetch(
            *self._link.place(tp), start, min(max(start, first), end), [], expired=max(first - start, 0)
        )

    async def acknowledge(self, offsets: dict[Place, int]) -> bool:
        consumer = self._ensure_consumer()
        ours = {
            tp: offsets[place] for tp in consumer.assignment() if (place := self._link.place(tp)) in offsets
        }
        if not ours:
            return False
        try:
            await asyncio.wait_for(consumer.commit(ours), _KAFKA_CALL_SECONDS)
        except (KafkaError, TimeoutError) as error:
            log.info("Kafka did not take the offsets, which only lag monitors need: %r", error)
            return False
        return True


class Consumer(driver.Consumer):
    logger = logging.getLogger("faust")
    _thread: ConsumerThread

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._link: Link = self.app.link  # type: ignore[attr-defined]
        self._event_numbers = count(1)

    def _new_consumer_thread(self) -> ConsumerThread:
        return ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def perform_seek(self) -> None:
        """Faust would go to the group's offsets after each rebalance."""

    async def _getmany(self, active_partitions: set[TP] | None, timeout: float) -> Mapping[TP, list[Any]]:
        link = self._link
        # In step with the agents, which bounds memory. What they have not got by then, Faust has dropped.
        if link.undelivered > 0:
            with suppress(TimeoutError):
                await asyncio.wait_for(link.delivered.wait(), timeout)
        async with link.lock:
            wanted, rejoin, link.worker.must_rejoin = link.worker.wanted(), link.worker.must_rejoin, False
        poll: Poll = await self._thread.call_thread(self._thread.poll, wanted, rejoin)
        link.worker.ends |= poll.ends
        link.undelivered = len(poll.fetches)
        link.delivered.clear()
        return {TP(link.options.kafka.topic(fetch.topic), fetch.partition): [fetch] for fetch in poll.fetches}

    def _to_message(self, tp: TP, record: Any) -> ConsumerMessage:
        number, generation = next(self._event_numbers), self.app.consumer_generation_id
        return ConsumerMessage(
            *tp, number, 0.0, 0, [], None, record, None, 0, 0, tp, generation_id=generation
        )

    async def acknowledge(self, offsets: dict[Place, int]) -> bool:
        return bool(await self._thread.call_thread(self._thread.acknowledge, offsets))

    async def leave_group(self) -> None:
        await self._thread.call_thread(self._thread._ensure_consumer().stop)


class Transport(driver.Transport):
    Consumer = Consumer


def _assignment(consumer: aiokafka.AIOKafkaConsumer) -> Any:
    subscription = consumer._subscription
    if subscription.subscription is None or subscription.reassignment_in_progress:
        return None
    return subscription.subscription.assignment
