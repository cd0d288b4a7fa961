"""Takes frames to Kafka from a thread of its own, so that whoever hands them over never waits."""

import logging
import threading
from contextlib import closing, suppress

from fleetprof.broker.sender import Message
from fleetprof.collector.live_settings import LiveSettings
from fleetprof.collector.publisher import Publisher
from fleetprof.errors import FleetprofError
from fleetprof.records.frame import Frame, encode_frame

MAX_QUEUED_BYTES = 32 * 2**20
_IDLE_SECONDS = 1
_RETRY_SECONDS = 10

log = logging.getLogger(__name__)


class Courier:
    def __init__(self, settings: LiveSettings) -> None:
        self._settings = settings
        self._publisher = Publisher(settings.kafka, settings.spool())
        self._change = threading.Condition()
        # A message stays here until it is in Kafka or the spool. Each has its number of records.
        self._queue: list[tuple[Message, int]] = []
        self._queued_bytes = 0
        self._dropped = 0
        self._closing = False
        self._in_kafka = False
        self._thread = threading.Thread(target=self._work, name="fleetprof-courier", daemon=True)
        self._thread.start()

    @property
    def dropped_records(self) -> int:
        return self._dropped + self._publisher.dropped_records

    def put(self, frame: Frame) -> None:
        """Drops the frame if there is no room. Workers see the gap in the numbers, and count it as lost."""
        message = Message(frame.topic, frame.source.message_key, encode_frame(frame))
        with self._change:
            if self._queued_bytes + len(message.value) > MAX_QUEUED_BYTES and not frame.totals:
                self._dropped += len(frame.records)
            else:
                self._queue.append((message, len(frame.records)))
                self._queued_bytes += len(message.value)
                self._change.notify()

    def close(self, seconds: float) -> bool:
        """True if all is in Kafka. What is not there within this time goes to the spool."""
        with self._change:
            self._closing = True
            self._change.notify()
        self._thread.join(seconds)
        with self._change:
            left, self._queue = self._queue, []
        if left:
            # The thread may be stuck on a socket, and may yet send these too. Repeats count once.
            try:
                with closing(self._settings.spool()) as spool:
                    self._dropped += spool.add([message for message, _ in left])
            except FleetprofError as error:
                self._dropped += sum(records for _, records in left)
                log.warning("%s", error)
        return self._in_kafka and not left

    def _work(self) -> None:
        last, pause, reported = False, 0, ""
        while not last:
            with self._change:
                self._change.wait_for(lambda: self._closing, pause)
                self._change.wait_for(lambda: self._closing or self._queue, _IDLE_SECONDS)
                last, pause = self._closing, 0
            try:
                self._send_queued(last)
            except Exception as error:
                # Refused credentials or an unwritable spool, say. Either may be put right meanwhile.
                if str(error) != reported:
                    log.warning("records cannot be sent, and wait in memory: %s", error)
                pause, reported = _RETRY_SECONDS, str(error)
        with suppress(FleetprofError):
            self._publisher.close()

    def _send_queued(self, last: bool) -> None:
        with self._change:
            batch = [message for message, _ in self._queue]
        for message in batch:
            self._publisher.send_message(message)
        self._publisher.flush()
        with self._change:
            del self._queue[: len(batch)]
            self._queued_bytes -= sum(len(message.value) for message in batch)
        if last:
            self._in_kafka = self._publisher.deliver(self._settings.patience)
