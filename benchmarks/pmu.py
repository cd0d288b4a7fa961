"""How much of its throughput a worker keeps when every task on an AI core has PMU counters."""

import argparse
import sys

from benchmarks.harness import fresh_cluster, kafka, run_worker, simulated
from fleetprof.simulate.fleet import FleetSpec


def rate(brokers, tasks, pmu):
    """Tasks per CPU second."""
    sent = {"task": 0, "pmu": 0}

    def counted(frames):
        for frame in frames:
            for kind in sent:
                sent[kind] += len(frame.records.tables.get(kind, ()))
            yield frame

    with fresh_cluster(brokers) as cluster:
        cluster.publish(counted(simulated(FleetSpec(devices=64, pmu=pmu), tasks)))
        usage = run_worker(cluster)
        stored = {"task": cluster.rows("op")["count"].sum(), "pmu": cluster.rows("pmu")["count"].sum()}
    if stored != sent:
        sys.exit(f"sent {sent} and stored {stored}")
    print(
        f"{sent['task']:,} tasks and {sent['pmu']:,} PMU records, all stored: "
        f"{sent['task'] / usage.cpu_seconds:,.0f} tasks per CPU second, peak {usage.peak_mb:.0f} MB",
        flush=True,
    )
    return sent["task"] / usage.cpu_seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=10_000_000)
    args = parser.parse_args()
    with kafka() as address:
        without, with_pmu = (rate(address, args.tasks, pmu) for pmu in (False, True))
    print(f"With PMU a worker keeps {with_pmu / without:.0%} of its throughput.")
