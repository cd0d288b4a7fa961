"""Publishes frames to Kafka, by way of the spool while Kafka is away."""

import logging
import time
from collections.abc import Iterable

from kafka.partitioner import murmur2

from fleetprof.broker.sender import MAX_BYTES_IN_FLIGHT, Message, Sender
from fleetprof.broker.settings import KafkaSettings
from fleetprof.broker.topics import BrokerUnavailableError, ensure_topics
from fleetprof.collector.edge import Edge
from fleetprof.collector.spool import Spool
from fleetprof.records.frame import Frame, encode_frame

_RETRY_SECONDS = 10
_WARN_SECONDS = 60

log = logging.getLogger(__name__)


class Publisher:
    def __init__(self, settings: KafkaSettings, spool: Spool) -> None:
        self._settings = settings
        self.spool = spool
        self._edge = Edge() if settings.aggregate else None
        self._sender: Sender | None = None
        self._retry_at = self._warn_at = 0.0
        # Fixed for the life of the process, so that added partitions do not split a running session.
        self._partitions = 0
        self._partition_of: dict[bytes | None, int] = {}
        self.dropped_records = 0
        self.outage: str | None = None

    def send(self, frames: Iterable[Frame]) -> None:
        for frame in self._edge.convert(frames) if self._edge else frames:
            self.send_message(Message(frame.topic, frame.source.message_key, encode_frame(frame)))

    def send_message(self, message: Message) -> None:
        if sender := self._connected():
            sender.send(self._placed(message))
            if sender.error:
                self.flush()
        else:
            self._keep([message])

    def flush(self) -> bool:
        """Waits until every frame is in Kafka, which returns True, or in the spool."""
        if sender := self._connected():
            try:
                sender.flush()
            except BrokerUnavailableError as error:
                self._keep(self._go_offline(error))
            else:
                # Another process that shares the spool may have left frames there.
                self._empty_spool(sender)
        return self._sender is not None

    def deliver(self, patience_seconds: float) -> bool:
        """As `flush`, but keeps trying Kafka for a while."""
        deadline = time.monotonic() + patience_seconds
        while not self.flush():
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.5)
            self._retry_at = 0
        return True

    def close(self) -> None:
        if self._sender:
            self._keep(self._sender.close())
            self._sender = None
        self.spool.close()

    def _connected(self) -> Sender | None:
        """A sender only once the spool is empty, so that frames keep their order."""
        if not self._sender and time.monotonic() >= self._retry_at:
            try:
                self._partitions = self._partitions or ensure_topics(self._settings).partitions
                self._sender = Sender(self._settings)
            except BrokerUnavailableError as error:
                self._go_offline(error)
            else:
                self._empty_spool(self._sender)
            if self._sender and self.outage:
                log.info("Kafka is back, and the spool has been sent")
                self.outage = None
        return self._sender

    def _empty_spool(self, sender: Sender) -> None:
        try:
            while len(self.spool):
                waiting = self.spool.oldest(MAX_BYTES_IN_FLIGHT)
                for message in waiting.values():
                    sender.send(self._placed(message))
                sender.flush()
                self.spool.remove(list(waiting))
        except BrokerUnavailableError as error:
            self._go_offline(error)

    def _go_offline(self, error: BrokerUnavailableError) -> list[Message]:
        if not self.outage:
            log.warning("%s; frames go to %s meanwhile", error, self.spool.path)
        sender, self._sender = self._sender, None
        self.outage, self._retry_at = str(error), time.monotonic() + _RETRY_SECONDS
        return sender.close() if sender else []

    def _keep(self, messages: list[Message]) -> None:
        if messages and (dropped := self.spool.add(messages)):
            self.dropped_records += dropped
            # Inside a user's job nothing else limits the log.
            if time.monotonic() >= self._warn_at:
                log.warning("the spool is full: %d records dropped so far", self.dropped_records)
                self._warn_at = time.monotonic() + _WARN_SECONDS

    def _placed(self, message: Message) -> Message:
        """Java's default choice of partition, so that collectors in other languages can agree with it."""
        if message.key not in self._partition_of:
            self._partition_of[message.key] = (murmur2(message.key) & 0x7FFFFFFF) % self._partitions
        return message._replace(partition=self._partition_of[message.key])
