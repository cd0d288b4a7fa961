"""How soon a successor resumes, and how time and memory grow with devices, sessions and signatures."""

import argparse
import signal
import sys
from dataclasses import replace
from datetime import datetime

from benchmarks.harness import START_NS, fresh_cluster, kafka, run_worker, start_worker
from fleetprof.simulate.fleet import Fleet, FleetSpec

USUAL = FleetSpec(devices=100, rate=1000, signatures=200)
SECONDS = 20


def fleet_frames(spec, sessions=1):
    for session in range(sessions):
        fleet = Fleet(spec, START_NS + session * SECONDS * 10**9)
        for _ in range(SECONDS):
            yield from fleet.advance(1)
        yield from fleet.end()


def growth(brokers):
    cases = {
        "usual: 100 devices, a session each, 200 signatures": fleet_frames(USUAL),
        "10x devices": fleet_frames(replace(USUAL, devices=1000)),
        "10x sessions": fleet_frames(USUAL, sessions=10),
        "10x signatures": fleet_frames(replace(USUAL, signatures=2000)),
    }
    usual = None
    for name, frames in cases.items():
        with fresh_cluster(brokers) as cluster:
            cluster.publish(frames)
            usage = run_worker(cluster)
        usual = usual or usage
        print(
            f"{name}: {usage.cpu_seconds:.1f} CPU s ({usage.cpu_seconds / usual.cpu_seconds:.1f}x), "
            f"{usage.peak_mb:.0f} MB ({usage.peak_mb / usual.peak_mb:.1f}x)",
            flush=True,
        )


def resume(brokers, name, spec):
    """From the assignment until a commit holds what was sent after the first worker was killed."""
    fleet = Fleet(spec, START_NS)
    with fresh_cluster(brokers) as cluster:
        cluster.publish(frame for _ in range(5) for frame in fleet.advance(1))
        first = cluster.start_worker("--commit-seconds", 5)
        cluster.wait_until_stored(300)
        first.stop(signal.SIGKILL)
        state_mb = (
            sum(path.stat().st_size for path in cluster.folder.glob("store/_checkpoints/*/*/*")) / 2**20
        )
        cluster.publish(fleet.advance(0.1))
        successor = start_worker(cluster, "--commit-seconds", 0.5)
        cluster.wait_until_stored()
        stored_at = datetime.now()
        if cluster.rows("op")["count"].sum() != fleet.tasks:
            sys.exit("the successor has miscounted")
        assigned_at, claimed_at = (
            datetime.fromisoformat(successor.wait_for_log(rf"(.*) INFO {what} partitions")[1])
            for what in ("assigned", "claimed")
        )
    reading, stored = ((moment - assigned_at).total_seconds() for moment in (claimed_at, stored_at))
    print(f"{name}, {state_mb:.0f} MB of checkpoints: reading {reading:.1f} s after assignment", end=", ")
    print(f"and all new tasks stored after {stored:.1f} s", flush=True)


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    with kafka() as address:
        resume(address, "1,000 devices replaying graphs", FleetSpec(devices=1000, mode="graph", rate=2000))
        resume(
            address,
            "1,000 eager devices, unmarked",
            FleetSpec(devices=1000, mark_single_use=False, rate=2000),
        )
        growth(address)
