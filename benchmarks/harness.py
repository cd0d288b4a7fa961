"""A broker, a simulated fleet on it, and a worker on one core whose CPU time and memory are watched."""

import os
import sys
import tempfile
import time
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from fleetprof.simulate.fleet import Fleet
from ops.kafka.broker import Broker
from tests.processes import FLEETPROF, Cluster

START_NS = 1_800_000_000 * 10**9
ONE_CORE = ("taskset", "-c", str(max(os.sched_getaffinity(0))))


@contextmanager
def kafka():
    """The address in FLEETPROF_TEST_BROKERS, or that of a broker started for the run."""
    with tempfile.TemporaryDirectory() as folder:
        named = os.environ.get("FLEETPROF_TEST_BROKERS")
        with nullcontext() if named else Broker(Path(folder)) as broker:
            yield named or broker.address


@contextmanager
def fresh_cluster(brokers):
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Cluster(brokers, Path(folder), partitions=12)) as cluster,
    ):
        try:
            yield cluster
        finally:
            cluster.close()
            with cluster.admin() as admin:
                admin.delete_topics(
                    [t for t in admin.list_topics() if t.startswith(cluster.kafka.topic_prefix)]
                )


def simulated(spec, tasks):
    """The frames that collectors flush each second, until there are this many tasks."""
    fleet = Fleet(spec, START_NS)
    while fleet.tasks < tasks:
        yield from fleet.advance(1)
    yield from fleet.end()


def cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


@dataclass
class Usage:
    cpu_seconds: float
    peak_mb: float
    # Resident memory, twice a second.
    samples_mb: list[float]


def start_worker(cluster, *options):
    return cluster.start(
        *ONE_CORE, *FLEETPROF, "worker", *cluster.options, "--store", cluster.store, "--listen", 0, *options
    )


def run_worker(cluster, group=None):
    """Runs a worker with its default settings over all that is in Kafka. Start-up is not counted."""
    group = group or cluster.kafka.topic_prefix
    worker = start_worker(cluster, "--group", group)
    ends = {place: end for place, end in cluster.end_offsets().items() if end}
    worker.wait_for_log("claimed partitions")
    before, samples = cpu_seconds(worker.popen.pid), []
    with cluster.admin() as admin:
        # Kafka gets the offsets last, after the store's commit and the results topic.
        while not ends.items() <= cluster.acknowledged(admin, group).items():
            if not worker.is_running:
                sys.exit(worker.log)
            samples.append(worker.memory_mb())
            time.sleep(0.5)
    usage = Usage(cpu_seconds(worker.popen.pid) - before, worker.peak_mb(), samples)
    worker.stop()
    return usage
