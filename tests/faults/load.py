"""A fleet that keeps sending while faults happen, and the totals that the store must reach."""

import threading
import time
from contextlib import closing

from kafka import KafkaProducer

from fleetprof.broker.topics import ensure_topics
from fleetprof.records.json_lines import encode_lines
from fleetprof.simulate.fleet import Fleet, FleetSpec
from tests.making import T0
from tests.reference import Totals

_STEP_SECONDS = 0.2


class Load:
    """The JSON has no record numbers, so for it nothing but the offsets stands between once and twice."""

    def __init__(self, cluster, seed):
        self.totals = Totals()
        self._cluster = cluster
        small = {"rate": 500, "signatures": 20, "seed": seed}
        self._framed = [
            Fleet(FleetSpec(devices=4, pmu=True, host_prefix="eager", **small), T0),
            Fleet(FleetSpec(devices=4, mode="graph", host_prefix="graph", **small), T0),
        ]
        self._json = Fleet(FleetSpec(devices=4, mark_single_use=False, host_prefix="json", **small), T0)
        self._thread = None
        self._failure = None

    def start(self):
        ensure_topics(self._cluster.kafka)
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def pause(self):
        """Returns once all that was made is in Kafka."""
        if self._thread:
            self._stop.set()
            self._thread.join()
            self._thread = None
        if self._failure:
            raise self._failure

    def _run(self):
        try:
            self._send_until_stopped()
        except BaseException as error:
            self._failure = error

    def _send_until_stopped(self):
        kafka, futures, deadline = self._cluster.kafka, [], time.monotonic() + 600
        producer = KafkaProducer(
            bootstrap_servers=kafka.brokers, reconnect_backoff_max_ms=500, delivery_timeout_ms=300_000
        )
        with self._cluster.publisher() as publisher, closing(producer):
            while time.monotonic() < deadline:
                for frame in self.totals.watch(self._json.advance(_STEP_SECONDS)):
                    lines = encode_lines(frame.source, frame.records)
                    futures.append(producer.send(kafka.topic(frame.topic), lines, frame.source.message_key))
                for fleet in self._framed:
                    publisher.send(self.totals.watch(fleet.advance(_STEP_SECONDS)))
                if self._stop.wait(_STEP_SECONDS):
                    break
            assert publisher.deliver(120)
            for future in futures:
                future.get(120)
