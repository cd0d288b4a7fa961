"""Tasks per CPU second of one worker beside its peers, on the same tasks and with equal results."""

import argparse
import statistics
import sys
import uuid
from contextlib import ExitStack
from dataclasses import dataclass

from benchmarks import peers
from benchmarks.harness import fresh_cluster, kafka, run_worker, simulated
from fleetprof.simulate.fleet import FleetSpec


@dataclass
class Case:
    spec: FleetSpec
    tasks: int
    peers: tuple[str, ...] = ("Quix Streams",)
    # Records in each of the peers' messages, and whether the worker reads those in place of frames.
    lines: int = 1
    same_messages: bool = False


EAGER = FleetSpec(devices=16)
CASES = {
    "eager": Case(EAGER, 3_000_000, ("Quix Streams", "Kafka Streams", "bare Polars")),
    "graph": Case(FleetSpec(devices=16, mode="graph"), 2_000_000),
    "json-batches": Case(EAGER, 1_000_000, lines=1000, same_messages=True),
    "json-singles": Case(EAGER, 500_000, same_messages=True),
    "small-frames": Case(FleetSpec(devices=2000, rate=100), 1_000_000),
}


def compare(brokers, quix_python, name, runs):
    case = CASES[name]
    frames = list(simulated(case.spec, case.tasks))
    tasks = sum(len(frame.records.tables.get("task", ())) for frame in frames)
    with ExitStack() as stack:
        ours = theirs = stack.enter_context(fresh_cluster(brokers))
        peers.publish_as_json(theirs, frames, case.lines)
        if not case.same_messages:
            ours = stack.enter_context(fresh_cluster(brokers))
            ours.publish(frames)

        def worker():
            ours.store, group = str(ours.folder / uuid.uuid4().hex), uuid.uuid4().hex
            return run_worker(ours, group).cpu_seconds, peers.totals(ours.rows("op"))

        programs = {
            "worker": worker,
            "Quix Streams": lambda: peers.quix_streams(
                quix_python, theirs, tasks, *["--lines"] * (case.lines > 1)
            ),
            "Kafka Streams": lambda: peers.kafka_streams(theirs, tasks),
            "bare Polars": lambda: peers.bare_polars(ours.folder, frames),
        }
        results = [{program: programs[program]() for program in ("worker", *case.peers)} for _ in range(runs)]
    if any(found != results[0]["worker"][1] for run in results for _, found in run.values()):
        sys.exit(f"{name}: the programs disagree on the results")
    rates = {program: tasks / statistics.median(run[program][0] for run in results) for program in results[0]}
    print(f"{name}: {tasks:,} tasks, equal results. The worker takes {rates['worker']:,.0f} per CPU second")
    for peer in case.peers:
        print(f"  {rates['worker'] / rates[peer]:.2f}x {peer}, which takes {rates[peer]:,.0f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quix-python", required=True, help="a Python that has requirements.txt installed")
    parser.add_argument("--runs", type=int, default=3, help="the median is reported")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    args = parser.parse_args()
    with kafka() as address:
        for case_name in args.cases:
            compare(address, args.quix_python, case_name, args.runs)
