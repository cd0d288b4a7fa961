"""Sends messages with a bound on the bytes in flight, and hands back those that did not get through."""

from collections import deque
from typing import Any, NamedTuple

from kafka import KafkaProducer
from kafka.errors import KafkaError

from fleetprof.broker.settings import KafkaSettings
from fleetprof.broker.topics import CONNECT_TIMEOUT_MS, kafka_errors

MAX_BYTES_IN_FLIGHT = 16 * 2**20
_DELIVERY_TIMEOUT_MS = 15_000


class Message(NamedTuple):
    # Without the prefix.
    topic: str
    key: bytes | None
    value: bytes
    headers: list[tuple[str, bytes]] | None = None
    partition: int | None = None


class Sender:
    """kafka-python's producer would buffer without limit."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        with kafka_errors(settings):
            self._producer = KafkaProducer(
                **settings.client_options,
                allow_auto_create_topics=False,
                batch_size=256 * 1024,
                linger_ms=5,
                bootstrap_timeout_ms=CONNECT_TIMEOUT_MS,
                max_block_ms=CONNECT_TIMEOUT_MS,
                request_timeout_ms=_DELIVERY_TIMEOUT_MS * 2 // 3,
                delivery_timeout_ms=_DELIVERY_TIMEOUT_MS,
                reconnect_backoff_max_ms=1000,
            )
        self._in_flight: deque[tuple[Message, Any]] = deque()
        self.bytes_in_flight = 0
        # Set by the first failure. From then on the sender is good only for `close`.
        self.error: Exception | None = None

    def send(self, message: Message) -> None:
        self.settle(leaving=MAX_BYTES_IN_FLIGHT - len(message.value))
        future = None
        if not self.error:
            topic, key, value, headers, partition = message
            try:
                future = self._producer.send(self._settings.topic(topic), value, key, headers, partition)
            except KafkaError as error:
                self.error = error
        self._in_flight.append((message, future))
        self.bytes_in_flight += len(message.value)

    def settle(self, leaving: int = -1) -> None:
        """Waits until at most this many bytes are unacknowledged, or something fails."""
        while self._in_flight and not self.error:
            message, future = self._in_flight[0]
            if self.bytes_in_flight <= leaving and not future.is_done:
                return
            try:
                future.get(timeout=_DELIVERY_TIMEOUT_MS / 1000 + 1)
            except KafkaError as error:
                self.error = error
            else:
                self._in_flight.popleft()
                self.bytes_in_flight -= len(message.value)

    def flush(self) -> None:
        """Raises unless Kafka has acknowledged everything."""
        self.settle()
        if self.error:
            with kafka_errors(self._settings):
                raise self.error

    def close(self) -> list[Message]:
        """The messages not known to have arrived, in the order they were sent."""
        try:
            self._producer.close(timeout=0 if self._in_flight else 5)
        except KafkaError:
            # kafka-python gives up before it has stopped its thread, which would go on sending.
            self._producer._sender.force_close()
        return [message for message, future in self._in_flight if not (future and future.succeeded())]
