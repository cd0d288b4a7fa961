"""With `--aggregate`, the store must hold what it would have held without."""

import json
import random

import polars as pl
import pytest

from fleetprof.collector.edge import Edge
from fleetprof.records.frame import decode_frame, encode_frame
from fleetprof.simulate.fleet import Fleet, FleetSpec
from fleetprof.views.catalog import VIEWS, build_view
from fleetprof.views.view import Selection
from tests.making import T0, Rig, Sender, info, task
from tests.processes import report, wait_until


def views(rig, leaving_out=()):
    rig.commit()
    built = {
        name: build_view(name, Selection(rig.store))
        for name in VIEWS
        if name not in ("op-summary", *leaving_out)
    }
    return {name: view.data.drop("reading", strict=False).rows() for name, view in built.items()}


def test_every_view_is_the_same_under_repeats_disorder_and_restarts():
    fleet, edge, rng = (
        Fleet(FleetSpec(devices=2, rate=300, pmu=True, memory=True), T0),
        Edge(),
        random.Random(0),
    )
    plain, aggregated, sent = Rig(), Rig(), []
    for step in range(9):
        frames = list(fleet.advance(10) if step < 8 else fleet.end())
        plain.feed(frames)
        sent += [encode_frame(frame) for frame in [*edge.convert(frames), *edge.flush()]]
    frames = [decode_frame(message) for message in sent]
    assert {name for frame in frames if frame.topic != "memory" for name in frame.records.tables} == {
        "summary"
    }
    summaries = [frame for frame in frames if frame.topic != "memory"] * 2
    rng.shuffle(summaries)
    for part in ([frame for frame in frames if frame.topic == "memory"], summaries[::2], summaries[1::2]):
        assert not aggregated.feed(part)
        aggregated.restart()
    assert views(aggregated, ["completeness"]) == views(plain, ["completeness"])
    assert aggregated.counted("task", "used") == plain.counted("task", "used") == fleet.tasks


def test_a_decoding_device_sends_a_hundred_times_fewer_bytes():
    fleet, edge = Fleet(FleetSpec(devices=1, model="decode"), T0), Edge()
    frames = [frame for _ in range(10) for frame in fleet.advance(1)]
    assert sum(map(len, map(encode_frame, frames))) > 100 * sum(
        map(len, map(encode_frame, [*edge.convert(frames), *edge.flush()]))
    )


def test_what_the_source_dropped_before_the_edge_is_still_lost():
    sender, rig = Sender(), Rig()
    first, _, last = sender.frames(info(1)), sender.frames(task(1), task(1)), sender.frames(task(1))
    rig.feed(list(Edge().convert([*first, *last, *sender.end()])))
    assert (rig.counts(), rig.counted("record", "lost")) == ({"Add": 1}, 2)


SOUND = {"window_ns": T0, "window_seconds": 60, "op_type": "A", "task_type": "C", "count": 1, "total_ns": 1}
SOUND |= {"min_ns": 1, "max_ns": 1, "sketch_buckets": [1], "sketch_counts": [1]}


@pytest.mark.parametrize(
    "rows",
    [
        *(
            json.dumps(SOUND | change)
            for change in ({"count": 2}, {"count": "1"}, {"window_ns": None}, {"min_ns": -1})
        ),
        *(json.dumps(SOUND | {"sketch_buckets": buckets}) for buckets in ([], [None], [30_000], [10**9])),
        json.dumps(SOUND | {"count": 2, "sketch_buckets": [2, 1], "sketch_counts": [1, 1]}),
        "",
        "{",
        "[1]",
        '{"a":' + "[" * 300_000,
    ],
    ids=range(13),
)
def test_an_unsound_summary_is_counted_and_its_neighbours_are_kept(rows):
    rig = Rig()
    rig.feed(
        Sender().frames(
            *(
                {"kind": "summary", "rows_kind": "op", "rows": r}
                for r in (json.dumps(SOUND), rows, json.dumps(SOUND))
            )
        )
    )
    assert (rig.counts(), rig.counted("summary", "invalid")) == ({"A": 2}, 1)


def test_real_captures_give_the_same_views_through_kafka_and_count_once(cluster, captures):
    capture, worker = captures / "torch-qwen3-training", cluster.start_worker()
    for options in (["--aggregate"], ["--aggregate"], []):
        cluster.run("collect", capture, *options)
        cluster.wait_until_stored()
    for view in ("signatures", "communication-statistic", "pmu", "memory"):
        options = "--view", view, "--format", "csv"
        assert cluster.report(*options).stdout == report(capture, *options).stdout
    assert cluster.rows("session")["reading"].str.contains("+edge", literal=True).all()
    tasks = cluster.rows("op").select(pl.sum("count")).item()
    wait_until(lambda: worker.metric("fleetprof_device_tasks_total") == tasks, "the series")
