"""The ledger's rules, and its limits."""

import pytest

from fleetprof.engine.limits import Limits
from fleetprof.records.frame import Frame
from tests.making import SOURCE, Rig, Sender, as_records
from tests.memory_making import event, fed, free, malloc, sample, summary, view


def as_json(*records):
    return [Frame(SOURCE, "memory", as_records(records))]


JSON_END = [Frame(SOURCE, "tasks", ends=True)]


def test_operands_alias_runtime_blocks_and_are_no_usage():
    rig = fed(malloc(0x100, 100, "ACL"), malloc(0x100, 40, "EXTRA"), free(0x100, "EXTRA"), malloc(0x900, 7))
    assert summary(rig, "live_bytes", "peak_bytes", "illegal_frees") == (107, 107, 0)


def test_plain_json_counts_a_stray_free_even_long_after_the_sessions_end():
    rig = Rig()
    rig.feed(as_json(malloc(1, 10), malloc(20, 5)) + JSON_END)
    rig.engine.let_time_pass(2 * Limits().wait_seconds)
    rig.restart()
    rig.feed(as_json(free(1), free(99), free(1)))
    assert summary(rig, "live_bytes", "peak_bytes", "illegal_frees", "double_frees") == (5, 15, 2, 1)
    rig.engine.let_time_pass(Limits().ledger_seconds + 1)
    assert rig.held("memory_blocks") == 0
    assert summary(rig, "live_blocks") == (1,)


def test_json_events_that_all_follow_the_end_count():
    rig = Rig()
    rig.feed(JSON_END)
    rig.engine.let_time_pass(2 * Limits().wait_seconds)
    rig.commit()
    rig.feed(as_json(malloc(1, 10), free(99)))
    assert summary(rig, "live_bytes", "illegal_frees") == (10, 1)


def test_a_session_joined_midway_still_shows_a_double_free():
    rig = fed(free(1, midway=True), event("load", 50, 4), malloc(2, 8), free(2), free(2))
    found = summary(rig, "illegal_frees", "unknown_frees", "outside_accesses", "unknown_accesses")
    assert found == (1, 1, 0, 1)


def test_a_late_frame_neither_leaks_nor_frees_what_later_events_settled():
    rig, sender = Rig(), Sender()
    first = sender.frames(malloc(1, 1, at=0))
    late = sender.frames(malloc(2, 10, at=1), malloc(3, 100, at=2), free(1, at=3))
    rig.feed(first + sender.frames(free(2, at=4)))
    rig.feed(late + sender.end())
    assert summary(rig, "live_bytes", "illegal_frees", "ledger_incomplete") == (100, 0, True)
    assert [rig.counted("memory_event", outcome) for outcome in ("used", "skipped")] == [4, 1]


def test_blocks_live_at_the_end_are_listed_by_purpose():
    rig, sender = Rig(), Sender()
    blocks = [malloc(1, 64, "BYPASS", purpose="TILING"), malloc(100, 5, purpose="INPUT", owner="a")]
    rig.feed(sender.frames(*blocks, malloc(200, 6, purpose="INPUT", owner="b")) + sender.end())
    assert summary(rig, "live_by_purpose")[0] == [
        {"purpose": "TILING", "origin": "BYPASS", "blocks": 1, "bytes": 64},
        {"purpose": "INPUT", "origin": "RT", "blocks": 2, "bytes": 11},
    ]
    assert rig.held("memory_blocks") == 0


def test_a_full_ledger_drops_its_oldest_blocks_and_blames_nobody_for_their_frees():
    rig, sender = Rig(limits=Limits(live_blocks=8, freed_blocks=8)), Sender()
    rig.feed(sender.frames(*(malloc(n, 1) for n in range(20))))
    assert (rig.held("memory_blocks"), rig.counted("memory_block", "lost")) == (7, 13)
    rig.feed(sender.frames(*(free(n) for n in range(20))))
    assert summary(rig, "live_bytes", "peak_bytes", "illegal_frees", "unknown_frees") == (0, 20, 0, 13)
    assert rig.held("memory_blocks") == 7


def test_past_the_caps_on_names_the_sums_stay_exact():
    blocks = [malloc(n * 100, n, owner=f"op{n}", purpose=f"p{n // 4}") for n in range(1, 41)]
    rig = fed(*blocks, limits=Limits(ledger_tags=4, memory_holders=3))
    peak = view(rig, "memory-holders").data.filter(moment="peak")
    assert (peak["bytes"].sum(), peak["blocks"].sum()) == (820, 40)
    assert peak.height < 10


@pytest.mark.parametrize(
    "record",
    [
        malloc(1, 2**62),
        sample("ledger", 5),
        {"kind": "buffer_report", "time_ns": 1, "attempted_records": 1, "stored_records": 2},
    ],
)
def test_impossible_records_are_counted_and_left_out(record):
    rig = fed(record)
    assert (rig.counted(record["kind"], "invalid"), view(rig).data.height) == (1, 0)


def test_dropped_records_show_as_lost_with_the_buffer_that_would_have_held_them():
    report = {"kind": "buffer_report", "time_ns": 1, "architecture": "dav-c220-vec", "stored_records": 10}
    rig = fed(
        report | {"attempted_records": 10, "attempted_bytes": 400},
        report | {"attempted_records": 35, "attempted_bytes": 5 * 2**19},
    )
    assert summary(rig, "dropped_records", "needed_buffer_mib", "live_bytes") == (25, 3, None)
    assert rig.counted("device_record", "lost") == 25
    assert "dropped 25 of 45 records: 3 MiB" in view(rig).notes[0]
