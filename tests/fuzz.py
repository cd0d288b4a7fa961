"""Feeds mutated frames and JSON through a worker's whole path, under a memory cap. `make fuzz` runs it."""

import argparse
import json
import logging
import random
import resource
import struct
import sys
import time

import pyarrow as pa

from fleetprof.broker.topics import Layout
from fleetprof.records.frame import encode_frame, pack, unpack
from fleetprof.records.kinds import TOPICS
from fleetprof.records.session import Source
from fleetprof.server.metrics import Metrics
from fleetprof.store.checkpoint import Checkpoint
from fleetprof.store.memory import MemoryStore
from fleetprof.views.catalog import VIEWS, build_view
from fleetprof.views.view import Selection
from fleetprof.worker.committer import Committer
from fleetprof.worker.lane import Lane, LaneOptions
from fleetprof.worker.messages import Received
from fleetprof.worker.partition import Fetch, Partition
from fleetprof.worker.quarantine import Quarantine
from tests.making import EVERY_KIND, Sender, as_lines

ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    0.5,
    1e300,
    2**31,
    2**32,
    2**62 - 1,
    2**63,
    2**64,
    "",
    "x" * 300,
    "\ud800",
    "\0",
    [],
    [[]],
    {},
    {"a": 1},
]
ODD_BYTES = [
    b"\0",
    b"\xff",
    b"\n",
    b"\r",
    b'"',
    b"{",
    b"}",
    b"[" * 3000,
    b"\\u",
    b"NaN",
    b"1e999",
    b" ",
    b"}\n{",
]
ODD_WORDS = [0, 1, 2**31 - 1, 2**32 - 1, 2**40, 2**63 - 1, 2**63, 2**64 - 1]
_ZSTD = pa.Codec("zstd")


def scrambled(rng, data, keep_length=False):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8]) if data else 0):
        place = rng.randrange(len(data) or 1)
        if keep_length or rng.random() < 0.3:
            word = rng.choice(
                [struct.pack("<Q", rng.choice(ODD_WORDS))[: rng.choice([4, 8])], rng.randbytes(1)]
            )
            place -= place % len(word)
            data[place : place + len(word)] = word[: len(data) - place]
        else:
            data[place : place + rng.choice([0, 1, 20])] = rng.choice([*ODD_BYTES, b""])
    return bytes(data)


def with_odd_value(rng, value):
    if isinstance(value, dict | list) and value and rng.random() < 0.9:
        place = rng.choice(list(value)) if isinstance(value, dict) else rng.randrange(len(value))
        value[place] = with_odd_value(rng, value[place])
        return value
    return json.loads(json.dumps(rng.choice(ODD_VALUES)))


def mutated_frame(rng, message):
    """Mostly with a valid checksum, so that the mutation gets past it."""
    header, body = map(bytes, unpack(message))
    fields, chance = json.loads(header), rng.random()
    if chance < 0.05:
        return scrambled(rng, message)
    if chance < 0.1:
        return pack(header, scrambled(rng, body))
    if chance < 0.35:
        return pack(json.dumps(with_odd_value(rng, fields)).encode(), body)
    tables = _ZSTD.decompress(body, sum(sum(sizes) for _, *sizes in fields["tables"]), asbytes=True)
    return pack(header, _ZSTD.compress(scrambled(rng, tables, keep_length=True), asbytes=True))


def mutated_lines(rng, text):
    if rng.random() < 0.5:
        return scrambled(rng, text)
    records = [json.loads(line) for line in text.splitlines()]
    return "\n".join(
        json.dumps(with_odd_value(rng, r) if rng.random() < 0.2 else r) for r in records
    ).encode()


def messages(rng):
    for number in range(30):
        sender = Sender(Source("fuzz", number, "s"), pmu=True)
        if rng.random() < 0.6:
            for frame in [*sender.frames(*EVERY_KIND), *sender.end()]:
                yield mutated_frame(rng, encode_frame(frame)) if rng.random() < 0.6 else encode_frame(frame)
        else:
            records = [
                {"kind": "session", "labels": {"a": "b"}, "pmu": True},
                *EVERY_KIND,
                {"kind": "session_end"},
            ]
            yield mutated_lines(rng, as_lines(records, sender.source))


def survive(seed):
    """Raises if anything between the message and the views does. Returns how many messages were rejected."""
    received = [
        Received("tasks", 0, offset, None, value)
        for offset, value in enumerate(messages(random.Random(seed)))
    ]
    store, metrics, options = MemoryStore(), Metrics(), LaneOptions(task_rows=True)
    partition = Partition(Lane("fuzz", options), Layout(1, dict.fromkeys(TOPICS, "")), Quarantine())
    partition.receive(Fetch("tasks", 0, 0, len(received), received))
    partition.process(store)
    committer = Committer(store, metrics)
    committer.prepare([partition.lane], 10_000, fill_outbox=lambda _, results: partition.fill_outbox(results))
    committer.commit()
    Lane("fuzz", options, Checkpoint.decode(partition.lane.checkpoint(), "fuzz"))
    list(metrics.collect())
    for name in VIEWS:
        view = build_view(name, Selection(store))
        view.data.select(cell.alias(header) for header, cell in view.csv.items())
    return partition.lane.outbox.filter(topic="rejected").height


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--seed", type=int, default=int(time.time()), help="of the first round")
    args = parser.parse_args()
    logging.disable()
    resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30, 3 * 2**30))
    seed, deadline, slowest = args.seed, time.monotonic() + args.seconds, 0.0
    while (started := time.monotonic()) < deadline:
        print(f"\rround {seed}", end="", file=sys.stderr, flush=True)
        survive(seed)
        seed, slowest = seed + 1, max(slowest, time.monotonic() - started)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"\n{seed - args.seed} rounds passed. The slowest took {slowest:.1f} s.")
    print(f"Memory peaked at {peak_mb:.0f} MB.")
