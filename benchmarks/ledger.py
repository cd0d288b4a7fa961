"""Memory events per CPU second of a worker with a million live blocks, beside its tasks per CPU second."""

import argparse
import statistics
import sys

import numpy as np
import polars as pl

from benchmarks.harness import START_NS, fresh_cluster, kafka, run_worker, simulated
from fleetprof.records.columns import Records
from fleetprof.records.framing import Framer
from fleetprof.records.session import Session, Source
from fleetprof.simulate.fleet import FleetSpec

BLOCKS_A_FLUSH = 5_000
SLOT_BYTES = 4096
OWNERS = pl.Series([f"aten::op_{number}" for number in range(200)])


class Device:
    """Fills up with blocks, then frees random ones and takes others, at new or freed addresses."""

    def __init__(self, number, blocks):
        self._random = np.random.default_rng(number)
        self._framer = Framer(Source("node", number, "ledger"), Session(), "benchmark")
        # The first half of the slots are live.
        self._slots = self._random.permutation(2 * blocks)
        self._blocks, self.events = blocks, 0

    def fill(self):
        for start in range(0, self._blocks, 4 * BLOCKS_A_FLUSH):
            yield from self._frames(malloc=self._slots[start : min(start + 4 * BLOCKS_A_FLUSH, self._blocks)])

    def churn(self, with_accesses):
        live, spare = (self._random.choice(self._blocks, BLOCKS_A_FLUSH, replace=False) for _ in range(2))
        freed, taken = self._slots[live], self._slots[self._blocks + spare]
        self._slots[live], self._slots[self._blocks + spare] = taken, freed
        accesses = {"store": taken, "load": freed} if with_accesses else {}
        return self._frames(malloc=taken, **accesses, free=freed)

    def end(self):
        return self._framer.end()

    def _frames(self, **slots_by_op):
        slots = np.stack(list(slots_by_op.values()), axis=1).ravel()
        rows = pl.DataFrame(
            {
                "time_ns": START_NS + (self.events + np.arange(len(slots))) * 50_000,
                "op": pl.Series(list(slots_by_op))[np.arange(len(slots)) % len(slots_by_op)],
                "address": 2**44 + slots * SLOT_BYTES,
                "size": 512 * (1 + slots % 8),
                "owner": OWNERS[slots % len(OWNERS)],
            }
        )
        self.events += len(slots)
        return self._framer.cut(Records.of(memory_event=rows))


def memory_frames(devices, blocks, events, with_accesses):
    fleet = [Device(number, blocks // devices) for number in range(devices)]
    frames = [frame for device in fleet for frame in device.fill()]
    while sum(device.events for device in fleet) < events:
        frames += [frame for device in fleet for frame in device.churn(with_accesses)]
    return frames + [device.end() for device in fleet], sum(device.events for device in fleet)


def measure(brokers, frames):
    with fresh_cluster(brokers) as cluster:
        cluster.publish(frames)
        return run_worker(cluster), cluster.rows("ledger").sum()


def compare(brokers, args):
    frames = list(simulated(FleetSpec(devices=16), args.records))
    tasks = sum(frame.records.tables["task"].num_rows for frame in frames if "task" in frame.records.tables)
    task_rate = statistics.median(tasks / measure(brokers, frames)[0].cpu_seconds for _ in range(args.runs))
    print(f"{task_rate:,.0f} tasks per CPU second", flush=True)
    for devices in args.devices:
        for with_accesses in (False, True):
            frames, events = memory_frames(devices, args.blocks, args.records, with_accesses)
            runs = [measure(brokers, frames) for _ in range(args.runs)]
            for _, found in runs:
                wrong = found.select(pl.sum_horizontal("illegal_frees", "outside_accesses")).item()
                if wrong or (found["mallocs"] - found["frees"]).item() != args.blocks // devices * devices:
                    sys.exit(f"the ledger is wrong: {found.row(0, named=True)}")
            rate = statistics.median(events / usage.cpu_seconds for usage, _ in runs)
            print(
                f"{args.blocks:,} blocks on {devices} devices, {'half' if with_accesses else 'no'} accesses: "
                f"{rate:,.0f} events per CPU second, {rate / task_rate:.0%} of the task rate, "
                f"{max(usage.peak_mb for usage, _ in runs):.0f} MB at most",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=6_000_000, help="tasks, and memory events")
    parser.add_argument("--blocks", type=int, default=1_000_000)
    parser.add_argument("--devices", type=int, nargs="+", default=[16, 1], help="how many share the blocks")
    parser.add_argument("--runs", type=int, default=3, help="the median is reported")
    arguments = parser.parse_args()
    with kafka() as address:
        compare(address, arguments)
