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


def start_worker(cluster, *options, core=ONE_CORE):
    return cluster.start(
        *core, *FLEETPROF, "worker", *cluster.options, "--store", cluster.store, "--listen", 0, *options
    )


def run_workers(cluster, group, count):
    """Runs workers with default settings, a core each, over all that is in Kafka. Start-up is not counted."""
    cores = sorted(os.sched_getaffinity(0))[-count:]
    workers = [start_worker(cluster, "--group", group, core=("taskset", "-c", core)) for core in cores]
    ends = {place: end for place, end in cluster.end_offsets().items() if end}
    before, samples = {}, []
    while len(before) < count:
        for worker in workers:
            if worker not in before and "assigned partitions" in worker.log:
                before[worker] = cpu_seconds(worker.popen.pid)
            elif not worker.is_running:
                sys.exit(worker.log)
        time.sleep(0.01)
    with cluster.admin() as admin:
        # Kafka gets the offsets last, after the store's commit and the results topic.
        while not ends.items() <= cluster.acknowledged(admin, group).items():
            if failed := [worker.log for worker in workers if not worker.is_running]:
                sys.exit(failed[0])
            samples.append(workers[0].memory_mb())
            time.sleep(0.5)
    usage = Usage(sum(cpu_seconds(w.popen.pid) - before[w] for w in workers), workers[0].peak_mb(), samples)
    for worker in workers:
        worker.stop()
    return usage


def run_worker(cluster, group=None):
    return run_workers(cluster, group or cluster.kafka.topic_prefix, 1)
