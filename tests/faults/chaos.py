"""Faults, done to real processes on a real broker. After each, the store must equal the reference."""

import json
import random
import resource
import signal
import time
from collections import Counter
from pathlib import Path

import polars as pl
from kafka.structs import OffsetAndMetadata

from fleetprof.records.json_lines import encode_lines
from fleetprof.simulate.fleet import Fleet, FleetSpec
from fleetprof.store.maintenance import maintain, sweep
from fleetprof.store.table import Table
from tests.faults import crashing
from tests.faults.load import Load
from tests.making import T0
from tests.processes import FLEETPROF, wait_until
from tests.reference import totals

# Each fault, with how often the soak picks it.
FAULTS = {
    "kill_a_worker": 6,
    "crash_at_a_point": 12,
    "terminate_a_worker": 3,
    "join_and_leave": 3,
    "freeze_a_worker": 4,
    "restart_the_broker": 1.5,
    "long_outage": 0.5,
    "fill_the_disk": 2,
    "make_the_store_unwritable": 2,
    "kill_collect": 3,
    "reset_offsets_to_the_start": 1,
    "move_offsets_ahead": 1,
    "compact": 2,
}


class Chaos:
    def __init__(self, cluster, broker, seed):
        self.cluster, self._broker = cluster, broker
        self.rng = random.Random(seed)
        self.load = Load(cluster, seed)
        self.workers = []
        self.doubled = self.lost = 0

    def suffer(self, fault, *args):
        self._have_workers(2)
        self.load.start()
        try:
            time.sleep(self.rng.uniform(0.1, 0.6))
            getattr(self, fault)(*args)
        finally:
            self._broker.start()
            self.load.pause()
        self._have_workers(2)
        self.cluster.wait_until_stored(180)
        self._compare()

    def _compare(self):
        expected, found = self.load.totals.expected(), totals(self.cluster.rows("op"))
        for group in expected.keys() | found.keys():
            surplus = found.get(group, (0,))[0] - expected.get(group, (0,))[0]
            self.doubled, self.lost = self.doubled + max(surplus, 0), self.lost + max(-surplus, 0)
        assert found == expected, f"{self.lost} tasks lost, {self.doubled} doubled"
        fates = Counter(dict(self.cluster.rows("tally").group_by("outcome").agg(pl.sum("count")).rows()))
        assert not any(fates[outcome] for outcome in ("lost", "invalid", "rejected")), fates
        assert self.cluster.counted("unmatched", "task") == self.cluster.counted("unmatched", "pmu") == 0

    def check_results_topic(self):
        """At least once: with repeats dropped by id, it adds up to the store. Returns how many repeats."""
        for worker in self.workers:
            assert worker.stop() == 0, worker.log
        self.workers = [self.cluster.start_worker()]
        wait_until(
            lambda: self.workers[0].metric("fleetprof_partitions") == self.cluster.kafka.partitions,
            "all partitions",
        )
        assert self.workers.pop().stop() == 0
        rows = [
            json.loads(line)
            for record in self.cluster.read_topic("results")
            for line in record.value.splitlines()
        ]
        once = {row["id"]: row for row in rows}
        assert (
            totals(
                pl.DataFrame([row for row in once.values() if row["kind"] == "op"], infer_schema_length=None)
            )
            == self.load.totals.expected()
        )
        return len(rows) - len(once)

    def _have_workers(self, count):
        assert all(worker.is_running for worker in self.workers), [
            w.log for w in self.workers if not w.is_running
        ]
        assert not any("Traceback" in worker.log for worker in self.workers), [w.log for w in self.workers]
        self.workers += [self.cluster.start_worker() for _ in range(count - len(self.workers))]

    def _settle(self):
        def shares():
            return [worker.metric("fleetprof_partitions") for worker in self.workers]

        wait_until(
            lambda: min(held := shares()) > 0 and sum(held) == self.cluster.kafka.partitions,
            lambda: f"{shares()} to settle",
        )

    def _take_a_worker(self):
        self._settle()
        return self.workers.pop(self.rng.randrange(len(self.workers)))

    def kill_a_worker(self):
        victim = self._take_a_worker()
        time.sleep(self.rng.uniform(0, 0.5))
        victim.stop(signal.SIGKILL)

    def crash_at_a_point(self, point=None):
        program = crashing.command(point or self.rng.choice(list(crashing.POINTS)), self.rng.randint(3, 8))
        doomed = self.cluster.start_worker(program=program)
        assert doomed.popen.wait(120) == -signal.SIGKILL, doomed.log

    def terminate_a_worker(self):
        leaving = self._take_a_worker()
        assert leaving.stop() == 0, leaving.log
        assert "Traceback" not in leaving.log, leaving.log

    def join_and_leave(self):
        self._have_workers(self.rng.randint(3, 4))
        while len(self.workers) > 2:
            self.terminate_a_worker()

    def freeze_a_worker(self):
        frozen = self._take_a_worker()
        time.sleep(self.rng.uniform(0, 0.5))
        frozen.popen.send_signal(signal.SIGSTOP)
        self._settle()
        time.sleep(0.7)
        frozen.popen.send_signal(signal.SIGCONT)
        self.workers.append(frozen)
        self._settle()

    def restart_the_broker(self):
        self._broker.stop(kill=self.rng.random() < 0.5)

    def long_outage(self):
        """Until the workers have noticed, and the collector has given up and turned to its spool."""
        self._settle()
        self._broker.stop()
        wait_until(
            lambda: all(worker.get("/readyz")[0] == 503 for worker in self.workers), "workers to notice"
        )
        with self.cluster.publisher() as publisher:
            wait_until(lambda: len(publisher.spool), "the spool to fill")
        assert all(worker.get("/healthz")[0] == 200 for worker in self.workers)

    def fill_the_disk(self):
        """A limit on file size fails writes as a full disk does, and needs no privileges."""
        self._settle()
        worker = self.rng.choice(self.workers)
        limits = resource.prlimit(worker.popen.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(worker.popen.pid, resource.RLIMIT_FSIZE, (self.rng.choice([0, 3000]), limits[1]))
        self._hold_back(worker, lambda: resource.prlimit(worker.popen.pid, resource.RLIMIT_FSIZE, limits))

    def make_the_store_unwritable(self):
        self._settle()
        folder = Path(self.cluster.store) / "kind=op"
        wait_until(folder.exists, "the first rows")
        for worker in self.workers:
            worker.popen.send_signal(signal.SIGSTOP)
        aside = folder.rename(self.cluster.folder / "aside")
        folder.touch()
        for worker in self.workers:
            worker.popen.send_signal(signal.SIGCONT)

        def repair():
            for worker in self.workers:
                worker.popen.send_signal(signal.SIGSTOP)
            folder.unlink()
            aside.rename(folder)
            for worker in self.workers:
                worker.popen.send_signal(signal.SIGCONT)

        self._hold_back(self.workers[0], repair)

    def _hold_back(self, worker, repair):
        try:
            wait_until(lambda: worker.get("/readyz")[0] == 503, "the worker to hold back")
            assert "store" in worker.get("/readyz")[1]
            assert worker.get("/healthz")[0] == 200
            time.sleep(1.2)
        finally:
            repair()
        worker.wait_until_ready()

    def kill_collect(self):
        fleet = Fleet(
            FleetSpec(devices=3, signatures=20, host_prefix="file", seed=self.rng.getrandbits(32)), T0
        )
        path = self.cluster.folder / "capture.jsonl"
        self.load.pause()
        frames = [frame for _ in range(3) for frame in self.load.totals.watch(fleet.advance(1))]
        self.load.start()
        path.write_bytes(b"".join(encode_lines(frame.source, frame.records) for frame in frames))
        doomed = self.cluster.start(
            *crashing.command("while_publishing", self.rng.randint(2, 9)),
            "collect",
            path,
            *self.cluster.options,
        )
        assert doomed.popen.wait(120) == -signal.SIGKILL, doomed.log
        assert self.cluster.start(*FLEETPROF, "collect", path, *self.cluster.options).popen.wait(120) == 0

    def reset_offsets_to_the_start(self):
        self._move_offsets(lambda end: 0)

    def move_offsets_ahead(self):
        self._move_offsets(lambda end: end)

    def _move_offsets(self, target):
        self._settle()
        while self.workers:
            assert self.workers.pop().stop() == 0
        time.sleep(0.5)
        offsets = {
            place: OffsetAndMetadata(target(end), "", -1) for place, end in self.cluster.end_offsets().items()
        }
        wanted = {place: mark.offset for place, mark in offsets.items()}
        with self.cluster.admin() as admin:

            def moved():
                admin.alter_group_offsets(self.cluster.kafka.topic_prefix, offsets)
                return self.cluster.acknowledged(admin) == wanted

            wait_until(moved, "the group's offsets to move")

    def compact(self):
        self._settle()
        table = Table(self.cluster.store)
        maintain(table)
        sweep(table)
