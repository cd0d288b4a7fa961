"""Samples by component: through the store's maintenance, and on /metrics."""

import io
from datetime import date, timedelta

from prometheus_client import generate_latest

from fleetprof.records.session import Source
from fleetprof.server.memory_series import count_series
from fleetprof.server.metrics import Metrics
from fleetprof.server.series import EXPIRY_SECONDS, Series
from fleetprof.store.maintenance import ROLL_UP_DAYS, maintain
from fleetprof.store.store import Commit, Store
from fleetprof.store.table import Table, today
from fleetprof.views.catalog import build_view
from fleetprof.views.output import write_csv
from fleetprof.views.view import Selection
from tests.making import Rig, Sender
from tests.memory_making import fed, free, malloc, sample, summary, view
from tests.processes import samples

SECOND = 10**9


def test_overlapping_components_are_never_added():
    rig = fed(sample("APP", None, 900), sample("PTA", 50, 100), sample("PTA+GE", 60, 120, capacity_bytes=999))
    found = summary(
        rig, "component", "peak_bytes", "reserved_bytes", "fragmentation_percent", "capacity_bytes"
    )
    assert found == ("PTA+GE", 60, 120, 50, 999)
    assert summary(rig, "illegal_frees", "live_blocks", "ledger_incomplete") == (None, None, None)


def test_the_last_value_is_the_latest_and_among_equal_times_the_last_sent():
    rig, sender = Rig(), Sender()
    for allocated, at in ((7, 5), (9, 5), (8, 5), (1, 4)):
        rig.feed(sender.frames(sample("PTA", allocated, at=at)))
        rig.restart()
    assert summary(rig, "live_bytes", "peak_bytes") == (8, 9)


def test_an_allocators_totals_speak_for_a_ledger_that_began_midway():
    for midway, expected in ((False, ("ledger", 5)), (True, ("PTA", 105))):
        assert (
            summary(fed(malloc(1, 5, midway=midway), sample("PTA", 105)), "component", "live_bytes")
            == expected
        )


def test_names_stay_text_in_csv():
    write_csv(view(fed(malloc(1, 5, owner="=cmd()")), "memory-holders"), out := io.BytesIO())
    assert b",'=cmd()," in out.getvalue()


def test_compaction_and_roll_up_change_no_view(tmp_path):
    rig, sender, store = Rig(), Sender(), Store(str(tmp_path), create=True)
    for step in range(13):
        at, size = step * 20 * SECOND, 100 - (step - 6) ** 2
        report = {"kind": "buffer_report", "time_ns": at, "attempted_records": 9, "stored_records": 7}
        events = [free(step * 1000, at=at), malloc(step * 1000 + 1000, size, at=at, owner=f"op{step}")]
        rig.feed(sender.frames(*events, sample("PTA", size, 200, at), report))
        store.commit(Commit(rig.lane.drain()))

    def stored_rows():
        return Store(str(tmp_path)).scan("memory").collect().height

    def views(*more):
        selection = Selection(Store(str(tmp_path)))
        names = ("memory", "memory-components", "memory-holders", "memory-ranges", *more)
        return [build_view(name, selection).data.to_dicts() for name in names]

    before, table = views("memory-timeline"), Table(str(tmp_path))
    assert [row["owner"] for row in before[2]] == ["op6", "op12"]
    maintain(table)
    assert (views("memory-timeline"), stored_rows()) == (before, 10)
    maintain(table, day=(date.fromisoformat(today()) + timedelta(ROLL_UP_DAYS + 1)).isoformat())
    assert (views(), stored_rows()) == (before[:-1], 2)


def test_gauges_keep_the_peak_and_leave_out_what_was_not_measured():
    rig, sender, series, metrics = Rig(), Sender(), Series.empty(), Metrics()
    for records in ([sample("PTA", 9, 20), sample("APP", None, 30)], [sample("PTA", 4, 20, at=1), free(1)]):
        rig.feed(sender.frames(*records))
        series = series.updated(results := rig.lane.drain(), 0, 1000)
        metrics.note_commit(results, {"lane": series}, 1000)
    found = samples(generate_latest(metrics).decode())
    assert {
        (each.labels["component"], each.name.split("_")[3]): each.value
        for each in found
        if each.labels.get("component", "ledger") != "ledger"
    } == {("PTA", "allocated"): 4, ("PTA", "peak"): 9, ("PTA", "reserved"): 20, ("APP", "reserved"): 30}
    assert [each.value for each in found if each.labels.get("fault") == "illegal_frees"] == [1]
    assert series.updated({}, EXPIRY_SECONDS + 1, 1000).memory.is_empty()


def test_a_small_budget_goes_to_every_devices_best_component():
    rig = Rig()
    for device in range(10):
        others = (sample(f"module:{n}", 1, 1) for n in range(20))
        rig.feed(Sender(Source("h", device, "s")).frames(*others, sample("PTA", 5, 6)))
    memory = Series.empty().updated(rig.lane.drain(), 0, 260).memory
    assert (memory.filter(component="PTA").height, count_series(memory)) == (10, 33)
