"""State stays inside its limits, and what leaves is counted."""

import polars as pl

from fleetprof.engine.limits import Limits
from fleetprof.engine.merging import fold_signatures
from fleetprof.records.session import Source
from tests.making import Rig, Sender, info, pmu, task


def eager(numbers, **more):
    return [record for n in numbers for record in (info(n, "Eager", **more), task(n, n * 2000))]


def test_infos_used_once_are_evicted_before_those_that_replay_or_have_not_run():
    rig, sender = Rig(limits=Limits(spent_infos=50, held_infos=100)), Sender()
    graph = [
        info(1, "Replayed"),
        task(1),
        task(1),
        info(2, "Unused"),
        info(3, "InGraph", model_id=4),
        task(3),
    ]
    rig.feed(sender.frames(*graph))
    for first in range(100, 1100, 100):
        rig.feed(sender.frames(*eager(range(first, first + 100))))
        assert rig.held("held_infos") <= 53
        rig.restart()
    rig.feed(sender.frames(task(1), task(2), task(3)))
    assert rig.counts() == {"Eager": 1000, "Replayed": 3, "Unused": 1, "InGraph": 2}


def test_a_busy_eager_device_does_not_evict_its_neighbours_graph_between_two_replays():
    rig, quiet, busy = Rig(limits=Limits(spent_infos=100)), Sender(Source("quiet", 0, "s")), Sender()
    rig.feed(quiet.frames(*(record for n in range(20) for record in (info(n, "Graph"), task(n)))))
    for first in range(0, 1000, 25):
        rig.feed(busy.frames(*eager(range(first, first + 25))))
    rig.feed(quiet.frames(*(task(n) for n in range(20))))
    assert rig.counts() == {"Graph": 40, "Eager": 1000}


def test_single_use_infos_are_not_held_once_used():
    rig = Rig()
    rig.feed(Sender().frames(*eager(range(100), reusable=False)))
    assert (rig.counts(), rig.held("held_infos")) == ({"Eager": 100}, 0)


def test_infos_that_never_run_are_capped_and_counted():
    rig = Rig(limits=Limits(held_infos=100))
    rig.feed(Sender().frames(*(info(n) for n in range(500))))
    assert rig.held("held_infos") <= 100
    assert rig.held("held_infos") + rig.counted("task_info", "unmatched") == 500


def test_long_distinct_names_cannot_grow_the_state_without_bound():
    rig, sender = Rig(limits=Limits(description_bytes=200_000)), Sender()
    rig.feed(sender.frames(info(0, "Kept"), task(0), task(0)))
    for first in range(1, 500, 50):
        rig.feed(sender.frames(*(info(n, op_name=f"{n}" + "x" * 10_000) for n in range(first, first + 50))))
        assert rig.held("descriptions") <= 20
    rig.feed(sender.frames(task(0)))
    assert rig.counts() == {"Kept": 3}


def test_tasks_without_an_info_are_capped_oldest_first():
    rig, sender = Rig(limits=Limits(waiting_tasks=10)), Sender()
    rig.feed(sender.frames(*(task(n) for n in range(25))))
    rig.feed(sender.frames(info(0, "Oldest"), info(24, "Newest")))
    assert (rig.counts(), rig.counted("task", "unmatched")) == ({"Newest": 1}, 15)


def test_the_topic_that_runs_ahead_is_named_and_its_records_are_capped():
    limits = Limits(tasks_awaiting_pmu=100, waiting_pmu=100)
    rig = Rig(limits=limits, task_rows=True)
    assert rig.engine.topic_ahead() is None
    rig.feed(Sender(pmu=True).frames(*eager(range(150))))
    assert rig.engine.topic_ahead() == "tasks"
    assert (rig.held("tasks_awaiting_pmu"), rig.rows("task").height, rig.counts()) == (
        100,
        50,
        {"Eager": 150},
    )

    rig = Rig(limits=limits)
    rig.feed(Sender(pmu=True).frames(*(pmu(n, 5) for n in range(150))))
    assert rig.engine.topic_ahead() == "pmu"
    assert (rig.held("waiting_pmu"), rig.counted("pmu", "unmatched")) == (100, 50)


def test_watermarks_release_what_can_no_longer_be_matched():
    rig, sender = Rig(task_rows=True), Sender(pmu=True)
    rig.feed(sender.frames(info(1), task(1), pmu(2, 500), watermark=900))
    assert (rig.held("tasks_awaiting_pmu"), rig.counted("pmu", "unmatched")) == (1, 1)
    rig.feed(sender.frames(pmu(3, 5000), watermark=5000))
    assert rig.rows("task")["values"].to_list() == [None]


def test_busy_time_is_marked_incomplete_when_a_task_is_older_than_what_is_remembered():
    rig, sender = Rig(limits=Limits(busy_intervals_a_source=4)), Sender()
    rig.feed(sender.frames(*(task(n, n * 2000) for n in range(10))))
    assert (rig.held("busy"), rig.rows("busy")["incomplete"].any()) == (5, False)
    rig.feed(sender.frames(task(0, 0, 500)))
    assert (rig.rows("busy")["busy_ns"].sum(), rig.rows("busy")["incomplete"].any()) == (10_000, True)


def test_past_the_cap_signatures_fold_into_their_op_type_and_totals_stay_exact():
    rig = Rig()
    rig.feed(
        Sender().frames(
            *(r for n in range(30) for r in (info(n, "AB"[n % 2], input_shapes=str(n)), task(n, 0, n)))
        )
    )
    rows = rig.rows("op")
    folded = fold_signatures(rows, most=5)
    assert sorted(folded["input_shapes"].drop_nulls().cast(int)) == [25, 26, 27, 28, 29]
    assert folded.height == 7

    def by_type(table):
        sums = pl.sum("count", "total_ns"), pl.min("min_ns"), pl.col("sketch_counts").list.sum().sum()
        return table.group_by("op_type").agg(sums).sort("op_type").rows()

    assert by_type(folded) == by_type(rows)


def test_spellings_of_different_releases_make_one_signature():
    rig = Rig()
    old = info(1, input_shapes='"8,16"', input_dtypes="DT_BF16", input_formats="FORMAT_ND;FORMAT_ND")
    new = info(2, input_shapes="8,16", input_dtypes="BF16", input_formats="ND;ND", op_name="other")
    rig.feed(Sender().frames(old, new, task(1), task(2)))
    assert rig.rows("op").select("input_shapes", "input_dtypes", "input_formats", "count").rows() == [
        ("8,16", "BF16", "ND;ND", 2)
    ]
