"""The ledger beside one that takes an event at a time, under any batching and across restores."""

import random
from collections import Counter

import pytest

from fleetprof.records.memory_rows import LEDGER_COUNTS
from fleetprof.records.session import Source
from tests.making import Rig, Sender
from tests.memory_making import event, view

TABLES = {"RT": "runtime", "ACL": "runtime", "HAL": "runtime", "PyTorch": "runtime", "MANUAL": "EXTRA"}
ORIGINS = ["RT"] * 6 + ["ACL", "HAL", "PyTorch", "EXTRA", "MANUAL", "BYPASS", "MSTX_HEAP", "MSTX_REGION"]


class Reference:
    def __init__(self):
        self.live, self.touched, self.counts = {}, set(), Counter(dict.fromkeys(LEDGER_COUNTS, 0))
        self.incomplete, self.peak, self.at_peak, self.windows = False, -1, None, {}

    def lose_events(self):
        self.incomplete, self.touched = True, set()

    def take(self, record):
        self.incomplete |= record["midway"]
        key = TABLES.get(record["origin"], record["origin"]), record["address"]
        if record["op"] in ("load", "store"):
            self._access(record)
        else:
            self._change(key, record)
            self.touched.add(key)
        usage = [block for (table, _), block in self.live.items() if table == "runtime"]
        self.used = sum(block["size"] for block in usage)
        self.windows.setdefault(record["time_ns"] // 60_000_000_000, []).append(self.used)
        if self.used > self.peak:
            self.peak, self.at_peak = self.used, holders(usage)

    def _access(self, record):
        valid = {byte for block in self.live.values() for byte in span(block["address"], block["size"])}
        self.counts["accesses"] += 1
        if not valid.issuperset(span(record["address"], record["size"] or 1)):
            self.counts["unknown_accesses" if self.incomplete else "outside_accesses"] += 1

    def _change(self, key, record):
        if record["op"] == "malloc" and key in self.live:
            self.counts["double_mallocs"] += key in self.touched
        elif record["op"] == "malloc":
            self.live[key] = record
            self.counts["mallocs"] += 1
        elif self.live.pop(key, None):
            self.counts["frees"] += 1
        elif key in self.touched:
            self.counts.update(["double_frees", "illegal_frees"])
        else:
            self.counts["unknown_frees" if self.incomplete else "illegal_frees"] += 1


def span(address, size):
    return range(address, address + size)


def holders(blocks):
    sums = {}
    for block in blocks:
        count, size = sums.get(tag := (block["origin"], block["purpose"], block["owner"]), (0, 0))
        sums[tag] = count + 1, size + block["size"]
    return sums


def random_events(chance, count):
    base, places = chance.choice([0, 2**47, 2**63 + 5]), chance.choice([4, 12, 40])
    return [
        event(
            chance.choice(["malloc", "malloc", "free", "free", "free", "load", "store"]),
            base + 8 * chance.randrange(places) + chance.choice([0] * 9 + [3]),
            chance.choice([0, 4, 8, 8, 8, 16, 40]),
            chance.choice(ORIGINS),
            at=number // 3 * 2 * 10**9,
            purpose=chance.choice(["INPUT", "TILING"]),
            owner=chance.choice("abc"),
            midway=chance.random() < 0.001,
        )
        for number in range(count)
    ]


@pytest.mark.parametrize("seed", range(24))
def test_the_ledger_equals_the_reference(seed):
    chance, rig, references, queues = random.Random(seed), Rig(), {}, []
    for device in range(2):
        sender, reference, frames = Sender(Source("h", device, "s")), Reference(), []
        events = random_events(chance, 400)
        while events:
            size = chance.choice([1, 5, 40, 200])
            part, events = events[:size], events[size:]
            cut = sender.frames(*part)
            if seed % 3 == 0 and events and chance.random() < 0.2:
                reference.lose_events()
                continue
            frames += cut
            for record in part:
                reference.take(record)
        references[device] = reference
        queues.append(frames + sender.end())
    while any(queues):
        batch = [queue.pop(0) for _ in range(chance.randrange(1, 4)) for queue in queues if queue]
        assert not rig.feed(batch + batch[: chance.randrange(2)])
        chance.choice([rig.restart, rig.commit, lambda: None])()

    found, held = view(rig).data, view(rig, "memory-holders").data
    for device, reference in references.items():
        row = found.filter(device=device).row(0, named=True)
        assert {name: row[name] for name in LEDGER_COUNTS} == dict(reference.counts)
        assert (row["live_bytes"], row["peak_bytes"]) == (reference.used, reference.peak)
        for moment, expected in (("peak", reference.at_peak), ("last", holders(reference.live.values()))):
            rows = held.filter(device=device, moment=moment)["origin", "purpose", "owner", "blocks", "bytes"]
            assert {row[:3]: row[3:] for row in rows.rows()} == expected
        timeline = view(rig, "memory-timeline", device=device).data
        assert timeline["allocated_min_bytes", "allocated_max_bytes", "allocated_last_bytes"].rows() == [
            (min(values), max(values), values[-1]) for values in reference.windows.values()
        ]
