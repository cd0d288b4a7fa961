"""One worker's memory and speed over a long run, in each way that task infos can behave."""

import argparse
import sys

from benchmarks.harness import fresh_cluster, kafka, run_worker, simulated
from fleetprof.simulate.fleet import FleetSpec

CASES = {
    "eager": FleetSpec(devices=64),
    "unmarked": FleetSpec(devices=64, mark_single_use=False),
    "graph": FleetSpec(devices=64, mode="graph"),
    "pmu": FleetSpec(devices=64, pmu=True),
}


def measure(brokers, name, tasks):
    sent = 0

    def counted(frames):
        nonlocal sent
        for frame in frames:
            sent += len(frame.records.tables.get("task", ()))
            yield frame

    with fresh_cluster(brokers) as cluster:
        cluster.publish(counted(simulated(CASES[name], tasks)))
        usage = run_worker(cluster)
        if (stored := cluster.rows("op")["count"].sum()) != sent:
            sys.exit(f"{name}: sent {sent:,} tasks and stored {stored:,}")
    samples = usage.samples_mb
    quarters = [max(samples[len(samples) * n // 4 : len(samples) * (n + 1) // 4 + 1]) for n in range(4)]
    print(
        f"{name}: {sent:,} tasks, all stored, {sent / usage.cpu_seconds:,.0f} per CPU second. Peak "
        f"{usage.peak_mb:.0f} MB; by quarter of the run {', '.join(f'{mb:.0f}' for mb in quarters)}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=100_000_000)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["eager", "unmarked", "graph"])
    args = parser.parse_args()
    with kafka() as address:
        for case in args.cases:
            measure(address, case, args.tasks)
