"""Runs the command line and workers as real processes."""

import os
import re
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
import uuid
from contextlib import closing
from pathlib import Path

import polars as pl
from click.testing import CliRunner
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from prometheus_client.parser import text_string_to_metric_families

from fleetprof.broker.settings import KafkaSettings
from fleetprof.broker.topics import ensure_topics
from fleetprof.cli.main import main
from fleetprof.collector.publisher import Publisher
from fleetprof.collector.spool import Spool
from fleetprof.errors import FleetprofError
from fleetprof.records.kinds import TOPICS
from fleetprof.store.checkpoint import Checkpoint
from fleetprof.store.store import Store

FLEETPROF = (sys.executable, "-m", "fleetprof")


def environment(**extra):
    """Without the developer's own settings."""
    return {name: value for name, value in os.environ.items() if not name.startswith("FLEETPROF_")} | extra


def run_cli(*args, status=0, env=None, timeout=120):
    done = subprocess.run(
        [*FLEETPROF, *map(str, args)],
        capture_output=True,
        text=True,
        env=environment(**env or {}),
        timeout=timeout,
    )
    assert status is None or done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def invoke(*args, status=0, env=None):
    """As `run_cli`, but in this process, which is far quicker."""
    cleared = dict.fromkeys(os.environ.keys() - environment().keys())
    done = CliRunner().invoke(main, list(map(str, args)), env=cleared | (env or {}), catch_exceptions=False)
    assert status is None or done.exit_code == status, done.stderr
    return done


def report(*args, **checks):
    return invoke("report", *args, **checks)


def wait_until(condition, what, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what() if callable(what) else what}"
        time.sleep(0.05)
    return result


def fetch(url):
    """The status and the text."""
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def samples(exposition):
    return [sample for family in text_string_to_metric_families(exposition) for sample in family.samples]


class Process:
    """A long-running command whose output goes to a file."""

    def __init__(self, command, log_file, env=None):
        self.log_file = log_file
        with log_file.open("wb") as log:
            self.popen = subprocess.Popen(
                list(map(str, command)), stdout=log, stderr=log, env=environment(**env or {})
            )

    @property
    def log(self):
        return self.log_file.read_text()

    @property
    def is_running(self):
        return self.popen.poll() is None

    def wait_for_log(self, pattern):
        return wait_until(lambda: re.search(pattern, self.log), lambda: f"{pattern!r} in:\n{self.log}")

    def get(self, path):
        return fetch(self.wait_for_log(r"(http://\S+)/metrics")[1] + path)

    def wait_until_ready(self):
        wait_until(lambda: self.get("/readyz")[0] == 200, lambda: f"readiness:\n{self.log}")
        return self

    def metric(self, name, **labels):
        """The sum of the matching samples."""
        found = samples(self.get("/metrics")[1])
        return sum(s.value for s in found if s.name == name and labels.items() <= s.labels.items())

    def memory_mb(self, field="VmRSS"):
        return (
            int(Path(f"/proc/{self.popen.pid}/status").read_text().partition(f"{field}:")[2].split()[0])
            / 1024
        )

    def peak_mb(self):
        return self.memory_mb("VmHWM")

    def stop(self, number=signal.SIGTERM):
        """Returns the exit status."""
        self.popen.send_signal(number)
        return self.popen.wait(90)


class Cluster:
    """Fresh topics on a real broker, a store, and the processes that work on them."""

    def __init__(self, brokers, folder, partitions=4, store=None, env=None):
        self.folder = folder
        self.store = store or str(folder / "store")
        self.kafka = KafkaSettings(brokers, f"test-{uuid.uuid4().hex[:12]}", partitions)
        self.options = [
            "--brokers",
            brokers,
            "--topic-prefix",
            self.kafka.topic_prefix,
            "--partitions",
            partitions,
        ]
        self.env = {"XDG_STATE_HOME": str(folder / "state"), **(env or {})}
        self.processes = []

    def close(self):
        for process in self.processes:
            process.stop(signal.SIGKILL)

    def start(self, *command, env=None):
        log_file = self.folder / f"process-{len(self.processes)}.log"
        self.processes.append(Process(command, log_file, self.env | (env or {})))
        return self.processes[-1]

    def start_worker(self, *options, program=FLEETPROF, env=None):
        quick = ["--listen", 0, "--commit-seconds", 0.3, "--session-timeout", 3]
        return self.start(*program, "worker", *self.options, "--store", self.store, *quick, *options, env=env)

    def run(self, command, *args, **checks):
        """A command that talks to Kafka."""
        return run_cli(command, *self.options, *args, env=self.env, **checks)

    def report(self, *args):
        return report("--store", self.store, *args, env=self.env)

    def publisher(self, **spooling):
        return closing(Publisher(self.kafka, Spool(self.folder / "spool", **spooling)))

    def publish(self, frames):
        with self.publisher() as publisher:
            publisher.send(frames)
            assert publisher.deliver(60)

    def produce(self, messages, topic="tasks", key=b"node-1/0", **settings):
        """Sends bytes as a collector in another language would."""
        ensure_topics(self.kafka)
        with closing(KafkaProducer(bootstrap_servers=self.kafka.brokers, **settings)) as producer:
            for future in [producer.send(self.kafka.topic(topic), message, key) for message in messages]:
                future.get(30)

    def admin(self):
        return closing(KafkaAdminClient(bootstrap_servers=self.kafka.brokers))

    def acknowledged(self, admin, group=None):
        """The workers' group's offsets."""
        group = group or self.kafka.topic_prefix
        return {place: mark.offset for place, mark in admin.list_group_offsets(group)[group].items()}

    def _consumer(self):
        return closing(KafkaConsumer(bootstrap_servers=self.kafka.brokers, auto_offset_reset="earliest"))

    def end_offsets(self, topics=TOPICS):
        with self._consumer() as consumer:
            names = [self.kafka.topic(topic) for topic in topics]
            places = [
                TopicPartition(name, number)
                for name in names
                for number in consumer.partitions_for_topic(name)
            ]
            return consumer.end_offsets(places)

    def read_topic(self, topic):
        ends, records = self.end_offsets([topic]), []
        with self._consumer() as consumer:
            consumer.assign(list(ends))

            def has_all():
                records.extend(record for batch in consumer.poll(200).values() for record in batch)
                return all(consumer.position(place) >= end for place, end in ends.items())

            wait_until(has_all, f"the end of {topic}")
        return records

    def wait_for_messages(self, topic, count):
        wait_until(lambda: sum(self.end_offsets([topic]).values()) >= count, f"{count} messages on {topic}")

    def _stored_offsets(self, number):
        try:
            _, content = Store(self.store).read_checkpoint(f"{self.kafka.topic_prefix}/{number}")
        except FleetprofError:
            return {}
        return Checkpoint.decode(content, "").facts.get("position", {}).get("offsets", {})

    def wait_until_stored(self, seconds=90):
        """Until the store holds all that is in Kafka now."""
        for place, end in self.end_offsets().items():
            wait_until(
                lambda place=place, end=end: (
                    not end
                    or self._stored_offsets(place.partition).get(place.topic.rpartition(".")[2], 0) >= end
                ),
                lambda place=place: (
                    f"{place} to be stored:\n" + "\n---\n".join(p.log for p in self.processes[-4:])
                ),
                seconds,
            )

    def rows(self, kind):
        return Store(self.store).scan(kind).collect()

    def counted(self, outcome, record=None):
        rows = self.rows("tally").filter(outcome=outcome)
        return rows.filter(pl.lit(record is None) | (pl.col("record") == pl.lit(record, pl.String)))[
            "count"
        ].sum()
