"""Tasks per CPU second of one worker, beside Quix Streams on the same tasks as JSON records."""

import argparse
import json
import statistics
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import polars as pl

from benchmarks.harness import ONE_CORE, fresh_cluster, kafka, run_worker, simulated
from fleetprof.broker.sender import Message, Sender
from fleetprof.engine.merging import DURATION_SUMS
from fleetprof.records.json_lines import encode_lines
from fleetprof.simulate.fleet import FleetSpec


def publish_as_json(cluster, frames):
    with cluster.admin() as admin:
        admin.create_topics({cluster.kafka.topic("json"): {"num_partitions": 12}}, wait_for_metadata=True)
    with closing(Sender(cluster.kafka)) as sender:
        for frame in frames:
            for line in encode_lines(frame.source, frame.records).splitlines():
                sender.send(Message("json", frame.source.message_key, line))
        sender.flush()


def run_quix(python, cluster, tasks, run):
    out = cluster.folder / "quix.json"
    options = {
        "brokers": cluster.kafka.brokers,
        "topic": cluster.kafka.topic("json"),
        "group": f"{cluster.kafka.topic_prefix}-quix-{run}",
        "state-dir": cluster.folder / "quix",
        "tasks": tasks,
        "out": out,
    }
    peer = [
        python,
        Path(__file__).with_name("quix_peer.py"),
        *(f"--{name}={value}" for name, value in options.items()),
    ]
    subprocess.run([*ONE_CORE, *peer], check=True, stderr=subprocess.DEVNULL)
    result = json.loads(out.read_text())
    return result["cpu_seconds"], sorted(map(tuple, result["totals"]))


def compare(brokers, python, spec, tasks, runs):
    frames = list(simulated(spec, tasks))
    tasks = sum(frame.records.tables["task"].num_rows for frame in frames if "task" in frame.records.tables)
    ours, theirs = [], []
    with fresh_cluster(brokers) as peer_cluster:
        publish_as_json(peer_cluster, frames)
        for run in range(runs):
            seconds, expected = run_quix(python, peer_cluster, tasks, run)
            theirs.append(tasks / seconds)
            with fresh_cluster(brokers) as cluster:
                cluster.publish(frames)
                ours.append(tasks / run_worker(cluster).cpu_seconds)
                found = (
                    cluster.rows("op").group_by("host", "device", "op_type", "task_type").agg(DURATION_SUMS)
                )
            if sorted(found.cast({"device": pl.Int64}).rows()) != expected:
                sys.exit("the two disagree on the results")
    worker, quix = statistics.median(ours), statistics.median(theirs)
    print(
        f"{spec.mode}: {tasks:,} tasks, equal results. Per CPU second, the worker takes {worker:,.0f} and "
        f"Quix Streams {quix:,.0f}: {worker / quix:.1f}x",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quix-python", required=True, help="a Python that has requirements.txt installed")
    parser.add_argument("--tasks", type=int, default=3_000_000)
    parser.add_argument("--runs", type=int, default=3, help="the median is reported")
    parser.add_argument("--modes", nargs="+", default=["eager", "graph"])
    args = parser.parse_args()
    with kafka() as address:
        for mode in args.modes:
            compare(address, args.quix_python, FleetSpec(devices=16, mode=mode), args.tasks, args.runs)
