"""Messages on the rejected topic: the refused bytes as the value, and the story in the headers."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

from kafka import KafkaConsumer, TopicPartition
from kafka.consumer.fetcher import ConsumerRecord

from fleetprof.broker.sender import Message, Sender
from fleetprof.broker.settings import KafkaSettings
from fleetprof.broker.topics import CONNECT_TIMEOUT_MS, REJECTED, BrokerUnavailableError, kafka_errors
from fleetprof.records.kinds import TOPICS

# With its headers and key, a message still fits Kafka's default limit.
_MAX_VALUE_BYTES = 1_040_000
_MAX_KEY_BYTES = 1024
_MAX_REASON_CHARACTERS = 1000
_STALL_SECONDS = 30


@dataclass(frozen=True)
class Rejection:
    topic: str
    partition: int
    offset: int
    reason: str
    key: bytes | None
    value: bytes
    truncated: bool = False
    rejected_ms: int = 0

    @property
    def id(self) -> str:
        """The same each time a worker publishes it. The content tells a re-created topic's offsets apart."""
        digest = hashlib.blake2b(self.value[:_MAX_VALUE_BYTES], digest_size=4).hexdigest()
        return f"{self.topic}-{self.partition}-{self.offset}-{digest}"

    def to_message(self) -> Message:
        headers = {
            "id": self.id,
            "reason": self.reason[:_MAX_REASON_CHARACTERS],
            "topic": self.topic,
            "partition": self.partition,
            "offset": self.offset,
            "truncated": int(len(self.value) > _MAX_VALUE_BYTES),
        }
        encoded = [(name, str(value).encode()) for name, value in headers.items()]
        return Message(
            REJECTED, self.key and self.key[:_MAX_KEY_BYTES], self.value[:_MAX_VALUE_BYTES], encoded
        )


class RejectedTopic:
    """Reads up to the topic's present end. A consumer group's offsets mark what has been replayed."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._ends: dict[TopicPartition, int] = {}
        with kafka_errors(settings):
            self._consumer = KafkaConsumer(
                **settings.client_options,
                group_id=settings.topic("replay"),
                enable_auto_commit=False,
                auto_offset_reset="earliest",
                allow_auto_create_topics=False,
                bootstrap_timeout_ms=CONNECT_TIMEOUT_MS,
            )

    def close(self) -> None:
        self._consumer.close(autocommit=False)

    def read(self) -> Iterator[tuple[Rejection, bool]]:
        """Each rejection once, with whether it has been replayed."""
        consumer, topic, seen = self._consumer, self._settings.topic(REJECTED), set()
        with kafka_errors(self._settings):
            partitions = [
                TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic) or ()
            ]
            if not partitions:
                return
            consumer.assign(partitions)
            ends = consumer.end_offsets(partitions)
            replayed_before = {partition: consumer.committed(partition) or 0 for partition in partitions}
            consumer.seek_to_beginning()
            self._ends, heard_at = ends, time.monotonic()
            while any(consumer.position(partition) < end for partition, end in ends.items()):
                for partition, records in consumer.poll(timeout_ms=500).items():
                    heard_at = time.monotonic()
                    for record in records:
                        rejection = _from_record(record) if record.offset < ends[partition] else None
                        if rejection and rejection.id not in seen:
                            seen.add(rejection.id)
                            yield rejection, record.offset < replayed_before[partition]
                if time.monotonic() - heard_at > _STALL_SECONDS:
                    raise BrokerUnavailableError(f"Kafka at {self._settings.brokers} has stopped answering")

    def replay(self) -> Iterator[tuple[Rejection, bool]]:
        """Sends what has not been replayed back where it came from. Yields each with whether it could be."""

        with closing(Sender(self._settings)) as sender:
            for rejection, replayed in self.read():
                if not replayed:
                    if not rejection.truncated:
                        sender.send(
                            Message(
                                rejection.topic, rejection.key, rejection.value, None, rejection.partition
                            )
                        )
                    yield rejection, not rejection.truncated
            sender.flush()
        with kafka_errors(self._settings):
            for partition, end in self._ends.items():
                self._consumer.seek(partition, end)
            self._consumer.commit()


def _from_record(record: ConsumerRecord) -> Rejection | None:
    """None for a message that no worker wrote."""
    try:
        headers = {name: value.decode() for name, value in record.headers}
        rejection = Rejection(
            topic=headers["topic"],
            partition=int(headers["partition"]),
            offset=int(headers["offset"]),
            reason=headers["reason"],
            key=record.key,
            value=record.value or b"",
            truncated=headers["truncated"] == "1",
            rejected_ms=record.timestamp,
        )
    except (KeyError, ValueError, AttributeError):
        return None
    return rejection if rejection.topic in TOPICS else None
