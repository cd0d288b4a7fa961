"""The engine equals the reference under any batching, interleaving, duplication and restore point."""

import math
import random
from collections import Counter, defaultdict

import pytest

from fleetprof.engine.duration_sums import merge_durations
from fleetprof.engine.sketch import with_quantiles
from fleetprof.records.frame import decode_frame, encode_frame
from fleetprof.records.results import WINDOW_NS
from fleetprof.records.session import Source
from tests.making import T0, Rig, Sender, info, pmu, task
from tests.reference import associate, union_ns


def random_key(rng, variety):
    key = {"stream": rng.choice([1, 65537][:variety]), "batch": rng.choice([0, 1][:variety])}
    return rng.choice([7, 2**32 - 1, 8][: variety + 1]), key | {"context": rng.choice([None, 0][:variety])}


def random_records(rng):
    """Few keys, so that they collide. Every task has its own span, on one of two overlapping timelines."""
    variety, single_use, records, counters = rng.choice([1, 1, 2]), rng.choice([0, 0.5, 0.9, 1]), [], []
    slots = rng.sample(range(200), 60)
    pitch = rng.choice([1000, 10**9])
    for slot in slots[: rng.randint(1, 60)]:
        number, key = random_key(rng, variety)
        start, chance = slot * pitch + 10, rng.random()
        if chance < 0.4:
            records.append(info(number, rng.choice("ABC"), reusable=rng.random() >= single_use, **key))
        elif chance < 0.87:
            duration = rng.choice([0, -5, rng.randrange(pitch - 20), rng.randrange(pitch - 20)])
            records.append(task(number, start, duration, **key))
            if rng.random() < 0.7:
                counters.append(
                    pmu(number, start + rng.choice([0, duration, duration + 1]), float(slot), **key)
                )
        elif chance < 0.97:
            span = {"start_ns": T0 + start, "end_ns": T0 + start + rng.randrange(90 * pitch)}
            records.append({"kind": "communication", "op_name": "c", "op_type": "allReduce", **span})
        else:
            records.append({"kind": "session_end"})
    return records, counters


def queues_of(rng, source, records, counters):
    """The source's frames on each topic, with true watermarks."""
    sender, queues = Sender(source, pmu=True), defaultdict(list)
    for remaining, time in (
        (list(records), "start_ns"),
        (sorted(counters, key=lambda r: r["end_ns"]), "end_ns"),
    ):
        while remaining:
            if remaining[0]["kind"] == "session_end":
                frames = sender.end(last=False)
                del remaining[0]
            else:
                ends = [place for place, record in enumerate(remaining) if record["kind"] == "session_end"]
                size = min([rng.choice([1, 3, 60]), *ends])
                part, remaining = remaining[:size], remaining[size:]
                frames = sender.frames(
                    *part, watermark=min((r[time] for r in remaining if time in r), default=2 * T0) - T0
                )
            for frame in frames:
                queues[frame.topic].append(frame)
    queues["tasks"] += sender.end()
    return list(queues.values())


def deliver(rng, queues, rig):
    sent, batch, pass_chance = [], [], rng.choice([0.05, 0.5, 1])
    while queues := [queue for queue in queues if queue]:
        sent.append(encode_frame(rng.choice(queues).pop(0)))
        batch += [sent[-1], *rng.choices(sent, k=rng.choice([0, 0, 0, 2]))]
        if rng.random() < pass_chance:
            assert not rig.feed([decode_frame(message) for message in batch])
            batch = []
            if rng.random() < 0.15:
                rig.restart()
    assert not rig.feed([decode_frame(message) for message in batch])
    rig.restart()
    assert not rig.feed([decode_frame(message) for message in sent])


def counters_of(execution, counters):
    key = ("stream", "batch", "task", "context")
    mine = [c for c in counters if all(c[k] == execution[k] for k in key)]
    return next(
        (c["values"] for c in mine if execution["start_ns"] <= c["end_ns"] <= execution["end_ns"]), None
    )


@pytest.mark.parametrize("seed", range(60))
def test_results_equal_the_reference(seed):
    rng, rig = random.Random(seed), Rig(task_rows=True)
    inputs = {Source("h", device, "s"): random_records(rng) for device in range(rng.randint(1, 3))}
    deliver(rng, [queue for source, given in inputs.items() for queue in queues_of(rng, source, *given)], rig)

    for source, (records, counters) in inputs.items():

        def rows(kind, device=source.device):
            return rig.rows(kind).filter(device=device)

        pairs, unmatched = associate(records)
        durations = defaultdict(list)
        for execution, described in pairs:
            window = execution["start_ns"] // WINDOW_NS * WINDOW_NS
            durations[window, described["op_type"]].append(execution["end_ns"] - execution["start_ns"])
        merged = with_quantiles(merge_durations(rows("op"), ["window_ns", "op_type"]), p50=0.5, p95=0.95)
        found = {(row["window_ns"], row["op_type"]): row for row in merged.to_dicts()}
        assert found.keys() == durations.keys()
        for group, values in durations.items():
            row = found[group]
            assert [row[name] for name in ("count", "total_ns", "min_ns", "max_ns")] == [
                f(values) for f in (len, sum, min, max)
            ]
            for name, fraction in (("p50", 0.5), ("p95", 0.95)):
                assert row[name] == pytest.approx(
                    sorted(values)[math.ceil(len(values) * fraction) - 1], rel=0.01
                )

        measured = [(t["start_ns"], i["op_type"], counters_of(t, counters)) for t, i in pairs]
        assert sorted(
            rows("task").drop_nulls("task").select("start_ns", "op_type", "values").rows()
        ) == sorted(measured)

        spans = [(r["start_ns"], r["end_ns"]) for r in records if r.get("end_ns", -1) >= r.get("start_ns", 0)]
        assert not rows("busy")["incomplete"].any()
        assert rows("busy")["busy_ns"].sum() == union_ns(spans)
        for (window,), part in rows("busy").group_by("window_ns"):
            clipped = [(max(start, window), min(end, window + WINDOW_NS)) for start, end in spans]
            assert part["busy_ns"].sum() == union_ns(span for span in clipped if span[0] < span[1])

        tally = Counter()
        for record, outcome, count in rows("tally").select("record", "outcome", "count").rows():
            tally[record, outcome] += count
        given = Counter(record["kind"] for record in [*records, *counters])
        assert (tally["task", "used"], tally["task", "unmatched"]) == (len(pairs), len(unmatched))
        assert tally["task_info", "used"] == len({id(described) for _, described in pairs})
        assert tally["pmu", "used"] == sum(values is not None for *_, values in measured)
        assert tally["record", "lost"] == 0
        for kind in ("task", "task_info", "pmu", "communication"):
            assert sum(count for (record, _), count in tally.items() if record == kind) == given[kind]

    rig.commit()
    state = rig.engine.save()
    assert not state.facts["sessions"]
    assert not any(table.height for table in state.tables.values())
