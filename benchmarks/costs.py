"""What the parts cost: signatures, a second worker, the collector, the edge, storage, delay and start-up."""

import argparse
import re
import resource
import statistics
import subprocess
import tempfile
import threading
import time
import uuid
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import (
    ONE_CORE,
    START_NS,
    fresh_cluster,
    kafka,
    run_worker,
    run_workers,
    simulated,
    start_worker,
)
from fleetprof.collector.edge import FLUSH_SECONDS, Edge
from fleetprof.records.frame import encode_frame
from fleetprof.simulate.fleet import Fleet, FleetSpec
from fleetprof.store.maintenance import maintain
from fleetprof.store.store import Store
from fleetprof.worker.lane import LaneOptions
from fleetprof.worker.local import LocalRunner
from tests.processes import FLEETPROF, wait_until

TRAIN, DECODE = FleetSpec(devices=64), FleetSpec(devices=8, model="decode")
_PROBE_TASKS = re.compile(r'fleetprof_device_tasks_total{.*host="probe-000".*} (\S+)')


def worker_rate(cluster, workers=1):
    cluster.store, group = str(cluster.folder / uuid.uuid4().hex), uuid.uuid4().hex
    seconds = run_workers(cluster, group, workers).cpu_seconds
    return cluster.rows("op")["count"].sum() / seconds


def signatures(brokers, args):
    for count in (20, 20_000):
        with fresh_cluster(brokers) as cluster:
            cluster.publish(simulated(replace(TRAIN, devices=16, signatures=count), 8_000_000))
            print(f"{count:,} signatures: {worker_rate(cluster):,.0f} tasks per CPU second", flush=True)


def two_workers(brokers, args):
    with fresh_cluster(brokers) as cluster:
        cluster.publish(simulated(TRAIN, 50_000_000))
        one, two = worker_rate(cluster), worker_rate(cluster, workers=2)
    print(
        f"Per CPU second, one worker takes {one:,.0f} tasks, and each of two {two:,.0f}: {two / one:.0%}",
        flush=True,
    )


def cpu_of(*command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def collector(brokers, args):
    for capture in args.captures:
        with fresh_cluster(brokers) as cluster:
            seconds = cpu_of(*ONE_CORE, *FLEETPROF, "collect", capture, *cluster.options)
            worker = worker_rate(cluster)
            rate = cluster.rows("op")["count"].sum() / seconds
        print(
            f"{capture.name}: collect sends {rate:,.0f} tasks per CPU second, {rate / worker:.2f}x a worker"
        )


def wire(brokers, args):
    specs = {
        "training": replace(TRAIN, devices=8),
        "decode": DECODE,
        "decode, graph": replace(DECODE, mode="graph"),
    }
    for name, spec in (specs | {"decode with PMU": replace(DECODE, pmu=True)}).items():
        fleet, edge, plain, summed, seconds = Fleet(spec, START_NS), Edge(), 0, [], 0.0
        for second in range(1, 61):
            frames = list(fleet.advance(1))
            plain += sum(len(encode_frame(frame)) for frame in frames)
            started = time.process_time()
            summed += [*edge.convert(frames), *(edge.flush() if second % FLUSH_SECONDS == 0 else ())]
            seconds += time.process_time() - started
        size = sum(len(encode_frame(frame)) for frame in summed)
        print(
            f"{name}: {plain / fleet.tasks:.1f} bytes a task.",
            f"Aggregated, {size / 60 / spec.devices:,.0f} a second a device: {plain / size:.0f}x fewer,",
            f"at {fleet.tasks / seconds:,.0f} tasks per CPU second",
            flush=True,
        )


def aggregated_worker(brokers, args):
    spec, flushes = FleetSpec(devices=400, model="decode", rate=3000), 12
    fleet, edge = Fleet(spec, START_NS), Edge()
    with fresh_cluster(brokers) as cluster:
        for _ in range(flushes):
            cluster.publish([*edge.convert(fleet.advance(FLUSH_SECONDS)), *edge.flush()])
        devices = spec.devices * flushes * FLUSH_SECONDS / run_worker(cluster).cpu_seconds
    print(f"With --aggregate, a worker's core takes the rows of {devices:,.0f} devices", flush=True)


def stored(brokers, args):
    minutes = 20
    for name, spec in {
        "training": replace(TRAIN, devices=4),
        "with PMU": replace(TRAIN, devices=4, pmu=True),
    }.items():
        with tempfile.TemporaryDirectory() as folder:
            store, fleet = Store(folder, create=True), Fleet(spec, START_NS, for_wire=False)
            runner = LocalRunner(store, LaneOptions())
            for _ in range(minutes * 3):
                runner.send(fleet.advance(20))
                runner.commit()
            maintain(store.table)
            size = sum(file.size for file in store.table.live_files()) / spec.devices * 24 * 60 / minutes
        print(f"{name}: {size / 1e6:.0f} MB stored a device-day, at one-minute windows", flush=True)


def delay(brokers, args):
    """One small device is followed through /metrics while others keep the worker half busy."""
    seconds, probe = 40, Fleet(FleetSpec(devices=1, rate=1000, host_prefix="probe"), START_NS)
    with fresh_cluster(brokers) as cluster:
        cluster.publish(simulated(TRAIN, 10_000_000))
        devices = int(worker_rate(cluster) / 2 / 5000)
    load = Fleet(replace(TRAIN, devices=devices), START_NS)
    with fresh_cluster(brokers) as cluster, cluster.publisher() as publisher:
        worker, sent, delays = start_worker(cluster), [], []
        worker.wait_for_log("claimed partitions")

        def scrape():
            while len(delays) < seconds * 10:
                # Parsing the whole page here would take longer than the worker takes to write it.
                found = _PROBE_TASKS.search(worker.get("/metrics")[1])
                shown = float(found[1]) if found else 0
                delays.extend(
                    time.monotonic() - moment for tasks, moment in sent[len(delays) :] if tasks <= shown
                )
                time.sleep(0.5)

        threading.Thread(target=scrape, daemon=True).start()
        started = time.monotonic()
        for tenth in range(seconds * 10):
            if tenth % 10 == 0:
                frames = list(load.advance(1))
            time.sleep(max(0, started + tenth / 10 - time.monotonic()))
            publisher.send(frames[tenth % 10 :: 10])
            moment = time.monotonic()
            publisher.send(probe.advance(0.1))
            sent.append((probe.tasks, moment))
        rate = load.tasks / (time.monotonic() - started)
        wait_until(lambda: len(delays) == len(sent), "the last probe")
    cuts = statistics.quantiles(delays, n=100)
    print(f"At {rate:,.0f} tasks a second, publish to /metrics: p50 {cuts[49]:.1f} s, p99 {cuts[98]:.1f} s")


def start_up(brokers, args):
    for arguments in (["--help"], *(["report", capture] for capture in args.small_capture or ())):
        times = []
        for _ in range(7):
            started = time.monotonic()
            cpu_of(*FLEETPROF, *arguments)
            times.append(time.monotonic() - started)
        print(f"fleetprof {arguments[0]}: {statistics.median(times):.2f} s", flush=True)


PARTS = {
    part.__name__: part
    for part in (signatures, two_workers, collector, wire, aggregated_worker, stored, delay, start_up)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--captures", nargs="+", type=Path, default=[], help="large ones, for the collector")
    parser.add_argument("--small-capture", nargs=1, type=Path, help="for the start-up of `report`")
    arguments = parser.parse_args()
    with kafka() as address:
        for part in arguments.parts:
            PARTS[part](address, arguments)
