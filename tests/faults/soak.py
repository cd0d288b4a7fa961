"""Does random faults to a cluster under load, and compares the store with the reference after each."""

import argparse
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from ops.kafka.broker import Broker
from tests.faults.chaos import FAULTS, Chaos
from tests.processes import Cluster


def soak(faults, seed, folder):
    survived, started = Counter(), time.monotonic()
    (folder / "kafka").mkdir()
    with Broker(folder / "kafka") as broker, closing(Cluster(broker.address, folder)) as cluster:
        chaos = Chaos(cluster, broker, seed)
        for number, fault in enumerate(chaos.rng.choices(list(FAULTS), list(FAULTS.values()), k=faults), 1):
            print(f"{number:4} {time.monotonic() - started:6.0f} s  {fault}", flush=True)
            chaos.suffer(fault)
            survived[fault] += 1
        repeats = chaos.check_results_topic()
    tasks = sum(count for count, _ in chaos.load.totals.expected().values())
    print(*(f"{count:4} {fault}" for fault, count in survived.most_common()), sep="\n")
    print(f"Survived {survived.total()} faults in {(time.monotonic() - started) / 60:.0f} minutes.")
    print(f"Of {tasks:,} tasks, {chaos.lost} were lost and {chaos.doubled} doubled.")
    print(f"The results topic repeated {repeats:,} rows.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=int(time.time()))
    args = parser.parse_args()
    logs = Path(tempfile.mkdtemp(prefix="fleetprof-soak-"))
    print(f"Seed {args.seed}. The logs and the store stay in {logs}")
    soak(args.faults, args.seed, logs)
