"""The Faust app: an agent for each input topic, and the loop that lets the worker do what is due."""

import asyncio
import logging
import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, cast

import faust
from faust.app.base import BootStrategy
from faust.exceptions import ConsumerNotStarted

from fleetprof.broker.topics import BrokerUnavailableError
from fleetprof.errors import FleetprofError
from fleetprof.records.kinds import TOPICS
from fleetprof.server.http import serving
from fleetprof.server.metrics import Metrics
from fleetprof.store.files import StoreUnavailableError
from fleetprof.store.maintenance import maintained
from fleetprof.worker.consumer import Consumer, Link, Transport
from fleetprof.worker.worker import Worker, WorkerOptions

log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.05
_STOP_SECONDS = 10
# /healthz fails once the loop has not come round for this long.
_STUCK_SECONDS = 600


class _BootStrategy(BootStrategy):
    enable_kafka_producer = False


class _App(faust.App):
    link: Link
    logger = logging.getLogger("faust")

    BootStrategy = _BootStrategy

    def _new_transport(self) -> Transport:
        return Transport(self.conf.broker_consumer, self)


class _Runner:
    _worker: Worker

    def __init__(self, options: WorkerOptions) -> None:
        self._options = options
        self._stopping = False
        # Why the worker is not in its consumer group yet.
        self._not_joined: str | None = "starting"
        self._turned_at = time.monotonic()

    def health(self) -> str | None:
        return "the worker is stuck" if time.monotonic() - self._turned_at > _STUCK_SECONDS else None

    def readiness(self) -> str | None:
        return "stopping" if self._stopping else self._not_joined or self._worker.trouble

    def stop(self, *_: object) -> None:
        self._stopping = True

    def connect(self, metrics: Metrics) -> Worker | None:
        """Waits for the store and for Kafka. None if it is told to stop first."""
        worker = None
        while not self._stopping:
            self._turned_at = time.monotonic()
            try:
                worker = worker or Worker(self._options, metrics)
                worker.connect()
            except (BrokerUnavailableError, StoreUnavailableError) as error:
                log.error("waiting to start: %s", error)
                self._not_joined = str(error)
                time.sleep(1)
            else:
                self._worker, self._not_joined = worker, "joining the consumer group"
                return worker
        return None

    async def run(self, scratch: str) -> None:
        link = Link(self._options, self._worker)
        app = self._make_app(link, scratch)
        starting = asyncio.ensure_future(app.start())
        try:
            while not self._stopping:
                self._turned_at = time.monotonic()
                if failure := app.crash_reason or (starting.done() and starting.exception()):
                    raise FleetprofError(f"the Kafka consumer has failed: {failure!r}")
                if self._worker.is_due():
                    await self._step(app, link, self._worker.step)
                else:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(link.has_work.wait(), _IDLE_SECONDS)
                    link.has_work.clear()
            await self._step(app, link, self._worker.leave)
        finally:
            self._stopping = True
            # Faust would stop its queues first, which breaks off a rebalance that is under way.
            with suppress(TimeoutError, ConsumerNotStarted):
                await asyncio.wait_for(cast(Consumer, app.consumer).leave_group(), _STOP_SECONDS)
            starting.cancel()
            with suppress(TimeoutError):
                await asyncio.wait_for(app.stop(), _STOP_SECONDS)

    async def _step(self, app: _App, link: Link, step: Callable[[], None]) -> None:
        async with link.lock:
            await asyncio.to_thread(step)
            offsets = dict(self._worker.unacknowledged)
        if offsets and not self._worker.trouble and await cast(Consumer, app.consumer).acknowledge(offsets):
            async with link.lock:
                self._worker.unacknowledged = dict(self._worker.unacknowledged.items() - offsets.items())

    def _make_app(self, link: Link, scratch: str) -> _App:
        kafka, worker = self._options.kafka, self._worker
        app = _App(
            "fleetprof",
            loop=asyncio.get_running_loop(),
            datadir=scratch,
            web_enabled=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            reply_create_topic=False,
            stream_wait_empty=False,
            stream_recovery_delay=0,
            key_serializer="raw",
            value_serializer="raw",
        )
        app.link = link

        async def take_fetches(stream: Any) -> None:
            async for event in stream.noack().events():
                async with link.lock:
                    worker.receive(event.message.value)
                link.undelivered -= 1
                if link.undelivered <= 0:
                    link.delivered.set()
                    link.has_work.set()

        for name in TOPICS:
            topic = app.topic(kafka.topic(name), schema=_Untouched(), acks=False)
            app.agent(topic, name=f"take_{name}")(take_fetches)

        async def on_revoked(*_: Any, **__: Any) -> None:
            # Saves the next owner from doing the work again. A failure here ends the main loop too.
            with suppress(FleetprofError):
                async with link.lock:
                    if not self._stopping:
                        await asyncio.to_thread(worker.leave)

        async def on_assigned(_: Any, /, *given: Any, **__: Any) -> None:
            async with link.lock:
                worker.assign({tp.partition for tp in given[0]})
            self._not_joined = None
            link.has_work.set()

        app.on_partitions_revoked.connect(on_revoked)
        app.on_partitions_assigned.connect(on_assigned)
        return app


class _Untouched(faust.Schema):  # type: ignore[type-arg]
    def loads_value(self, app: Any, message: Any, **kwargs: Any) -> None:
        """An event's message holds a Fetch, which needs no decoding."""


def run_worker(options: WorkerOptions, host: str, ports: range) -> None:
    """Returns after SIGTERM or SIGINT, once what was received is committed."""
    metrics, runner = Metrics(), _Runner(options)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, runner.stop)
    with serving(host, ports, metrics, runner.health, runner.readiness) as address:
        log.info("metrics are at %s/metrics", address)
        if worker := runner.connect(metrics):
            with (
                closing(worker),
                maintained(options.store, worker.owns),
                tempfile.TemporaryDirectory(prefix="fleetprof-") as scratch,
            ):
                asyncio.run(runner.run(scratch))
