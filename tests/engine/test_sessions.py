"""Repeats, gaps, other readings, and sessions that never end."""

from dataclasses import replace

from fleetprof.engine.limits import Limits
from fleetprof.engine.merging import latest_sessions
from fleetprof.records.frame import Frame
from fleetprof.records.session import Source
from tests.making import SOURCE, Rig, Sender, as_records, info, task

DAY = 86_400


def state(rig):
    return latest_sessions(rig.rows("session").lazy()).collect()["state"].item()


def test_a_missing_frame_is_lost_until_it_comes_and_is_then_taken_once():
    rig, sender = Rig(), Sender()
    first, late, last = (
        sender.frames(info(1)),
        sender.frames(task(1), task(1, 5000)),
        sender.frames(task(1, 9000)),
    )
    rig.feed(first + last + sender.end())
    rig.engine.let_time_pass(DAY)
    rig.restart()
    assert (rig.counts(), rig.counted("record", "lost"), state(rig)) == ({"Add": 1}, 2, "silent")
    rig.feed(late + late)
    assert (rig.counts(), rig.counted("record", "lost"), state(rig)) == ({"Add": 3}, 0, "ended")
    assert rig.counted("record", "duplicate") == 2


def test_the_end_of_a_session_reveals_what_another_topic_never_brought():
    rig, sender = Rig(), Sender()
    sender.frames({"kind": "memory_event", "time_ns": 5, "op": "free", "address": 1})
    rig.feed(sender.end())
    assert rig.counted("record", "lost") == 0
    for _ in range(2):
        rig.engine.let_time_pass(6)
        assert rig.counted("record", "lost") == 1


def test_another_reading_is_refused_while_the_first_is_open_and_skipped_once_it_has_ended():
    rig, first = Rig(), Sender(format="csv")
    other = Sender(format="db").frames(info(1), task(1))
    rig.feed(first.frames(info(1), task(1)))
    ((_, cause),) = rig.feed(other)
    assert "unfinished as csv/1 and cannot go on as db/1" in cause
    rig.feed(first.end())
    rig.restart()
    assert not rig.feed(other)
    assert (rig.counts(), rig.counted("record", "duplicate")) == ({"Add": 1}, 2)


def test_a_frame_that_repeats_only_part_of_another_is_refused():
    rig = Rig()
    rig.feed(Sender().frames(info(1), task(1)))
    ((_, cause),) = rig.feed(Sender().frames(info(1), task(1), task(1, 5000)))
    assert "only part" in cause
    assert rig.counts() == {"Add": 1}


def test_a_source_that_dies_goes_silent_can_resume_and_is_forgotten_in_the_end():
    rig, sender = Rig(), Sender()
    rig.feed(sender.frames(info(1), task(2)))
    rig.engine.let_time_pass(299)
    assert (state(rig), rig.counted("task", "unmatched")) == ("open", 0)
    rig.engine.let_time_pass(2)
    assert (state(rig), rig.counted("task", "unmatched")) == ("silent", 1)
    rig.feed(sender.frames(task(1)))
    assert (state(rig), rig.counts()) == ("open", {"Add": 1})
    rig.engine.let_time_pass(8 * DAY)
    assert (rig.held("held_infos"), rig.engine.save().facts["sessions"]) == (0, [])
    ((_, cause),) = rig.feed(sender.frames(task(1)))
    assert "unfinished in the store" in cause


def test_a_clock_that_is_a_day_off_disturbs_no_other_host():
    rig, honest = Rig(), Sender()
    rig.feed(honest.frames(task(1), watermark=0))
    for name, shift in (("ahead", DAY * 10**9), ("behind", -DAY * 10**9)):
        rig.feed(Sender(Source(name, 0, "s")).frames(info(1, name), task(1, shift), watermark=shift + 10**6))
    rig.feed(honest.frames(info(1), task(1, 500)))
    assert rig.counts() == {"Add": 2, "ahead": 1, "behind": 1}
    busy = rig.rows("busy").filter(host=SOURCE.host)
    assert (busy["busy_ns"].sum(), busy["incomplete"].any()) == (1500, False)


def test_json_is_taken_as_it_arrives_and_its_end_frees_its_task_infos():
    rig = Rig()
    frame = Frame(SOURCE, "tasks", as_records([info(1), task(1)]))
    rig.feed([frame, replace(frame, ends=True), replace(frame, records=as_records([task(1)]), ends=True)])
    assert (rig.counts(), rig.counted("task", "unmatched"), state(rig)) == ({"Add": 2}, 1, "ended")
    rig.engine.let_time_pass(DAY)
    rig.restart()
    rig.feed([frame])
    assert (rig.counts(), state(rig)) == ({"Add": 3}, "open")


def test_at_the_cap_on_sessions_new_ones_are_refused_until_silent_ones_make_room():
    rig = Rig(limits=Limits(sessions=10))
    frames = [Sender(Source("h", 0, f"s{number}")).frames(info(1), task(1))[0] for number in range(11)]
    ((_, cause),) = rig.feed(frames)
    assert "10 unfinished sessions" in cause
    rig.engine.let_time_pass(DAY)
    rig.commit()
    assert not rig.feed(frames[10:])
    assert rig.counts() == {"Add": 11}
