"""The detectors as a server runs them: bit by bit, across restarts, on rows that come out of order."""

from datetime import date, timedelta

import polars as pl
import pytest

from fleetprof.findings import watch
from fleetprof.findings.acceptance import accept
from fleetprof.findings.detectors import Detectors
from fleetprof.simulate.history import fill
from fleetprof.simulate.spec import Fault, FleetSpec
from fleetprof.store.checkpoint import Checkpoint
from fleetprof.store.maintenance import maintain
from fleetprof.store.store import Commit, Store
from tests.findings.fleets import History, at, found_in, stored

SECOND = 10**9
WINDOW = pl.col("window_ns")


@pytest.fixture(scope="module")
def rows():
    history = History(windows=44)
    history.factor[14:, :, 4] *= 1.15
    history.factor[34:, :, 4] *= 1.15
    history.factor[8:, 7] *= 1.12
    return history.results()


def part(rows, test):
    return {kind: each if kind == "session" else each.filter(test) for kind, each in rows.items()}


def restarted(detectors, store):
    fresh = Detectors(store)
    fresh.restore(Checkpoint.decode(detectors.save().encode(), "test"))
    return fresh


def test_parts_compaction_and_restarts_change_nothing(tmp_path, rows):
    store = stored(tmp_path / "live")
    detectors = Detectors(store)
    for window in range(0, 44, 4):
        now = WINDOW.is_between(at(window), at(window + 3))
        for devices in (pl.col("device") < 3, pl.col("device") >= 3):
            store.commit(Commit(part(rows, now & devices)))
            detectors.advance(at(window) + 30 * SECOND)
        maintain(store.table)
        detectors = restarted(detectors, store)
    detectors.advance(at(45))
    whole = found_in(stored(tmp_path / "whole", rows))
    assert len(whole) == 2 and detectors.findings() == whole


def test_only_settled_windows_are_judged_and_each_file_is_read_once(tmp_path, rows, monkeypatch):
    store = stored(tmp_path, part(rows, at(18) > WINDOW))
    detectors = Detectors(store)
    detectors.advance(at(18))
    assert [finding.kind for finding in detectors.findings()] == ["straggler"]
    detectors.advance(at(19))
    assert len(detectors.findings()) == 2
    scan, read = store.table.scan, []
    monkeypatch.setattr(store.table, "scan", lambda kind, files: read.extend(files) or scan(kind, files))
    restarted(detectors, store).advance(at(20))
    assert read == []


def test_a_backfill_is_judged_and_what_was_found_keeps_its_id(tmp_path, rows):
    store = stored(tmp_path, part(rows, at(16) <= WINDOW))
    detectors = Detectors(store)
    detectors.advance(at(1000))
    before = {finding.kind: finding for finding in detectors.findings()}
    store.commit(Commit(part(rows, at(16) > WINDOW)))
    detectors.advance(at(1001))
    after = {finding.kind: finding for finding in detectors.findings()}
    assert (before["regression"].onset_ns, after["regression"].onset_ns) == (at(34), at(14))
    assert [each.id for each in after.values()] == [before[kind].id for kind in after]
    assert len(detectors.findings()) == 2


def test_a_device_that_is_backfilled_last_is_judged(tmp_path, rows):
    store = stored(tmp_path, part(rows, pl.col("device") < 7))
    detectors = Detectors(store)
    detectors.advance(at(1000))
    store.commit(Commit(part(rows, pl.col("device") == 7)))
    detectors.advance(at(1001))
    assert sorted(finding.kind for finding in detectors.findings()) == ["regression", "straggler"]


def test_history_from_a_clock_that_is_ahead_is_judged_once_no_more_comes(tmp_path, rows):
    detectors = Detectors(stored(tmp_path, part(rows, at(18) > WINDOW)))
    detectors.advance(at(-1000))
    assert len(detectors.findings()) == 1
    detectors.advance(at(-999))
    assert len(detectors.findings()) == 2


def test_an_accepted_level_is_the_new_baseline_for_every_reader(tmp_path, rows):
    store = stored(tmp_path, part(rows, at(24) > WINDOW))
    running = Detectors(store)
    running.advance(at(25))
    for finding in found_in(store):
        accept(store, finding)
    running.advance(at(25))
    assert [finding.state for finding in running.findings()] == ["accepted"] * 2
    store.commit(Commit(part(rows, at(24) <= WINDOW)))
    running.advance(at(45))
    for findings in (running.findings(), found_in(store)):
        (again,) = [finding for finding in findings if finding.state != "accepted"]
        assert (again.onset_ns, len(findings)) == (at(34), 3)
        assert again.change == pytest.approx(0.15, abs=0.02)


def test_findings_of_a_workload_that_has_stopped_are_resolved(tmp_path, rows):
    detectors = Detectors(stored(tmp_path, rows))
    detectors.advance(at(50))
    assert {finding.state for finding in detectors.findings()} == {"open"}
    detectors.advance(at(50 + 25 * 60))
    assert {finding.state for finding in detectors.findings()} == {"resolved"}


def test_state_is_capped_and_keeps_the_series_that_still_run(tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "MOST_SERIES", 8)
    history = History()
    history.calls[3:, :, 6:] = 0
    history.factor[18:, :, 4] *= 1.2
    store = stored(tmp_path, history.results())
    detectors = Detectors(store)
    detectors.advance(at(16))
    assert detectors.save().tables["series/job"].height <= 8
    detectors.advance(at(30))
    assert [finding.op_type for finding in detectors.findings()] == ["Op1"]


def test_rolling_history_up_to_hours_changes_no_finding(tmp_path):
    hour_ns, start_ns = 3600 * SECOND, 1_800_000_000 * SECOND

    def run(store, first_hour, last_hour, slower_from_hour):
        slowdown = Fault("slowdown", at=3600 * (slower_from_hour - first_hour), size=0.1)
        for name, faults in {"quiet": (), "slowed": (slowdown,)}.items():
            spec = FleetSpec(signatures=20, memory=True, workload=name, host_prefix=name, faults=faults)
            fill(store, spec, start_ns + first_hour * hour_ns, start_ns + last_hour * hour_ns)

    def found_after(days, window_seconds):
        store = Store(str(tmp_path / str(days)), create=True)
        run(store, 0, 16, slower_from_hour=10)
        maintain(store.table, day=(date.today() + timedelta(days=days)).isoformat())
        run(store, 16, 17, slower_from_hour=16)
        assert set(store.scan("op").collect()["window_seconds"]) == window_seconds
        detectors = Detectors(store)
        detectors.advance(None)
        return [(each.kind, each.workload, each.state, each.onset_ns) for each in detectors.findings()]

    rolled_up = found_after(9, {60, 3600})
    assert rolled_up[0] == ("regression", "slowed", "open", start_ns + 10 * hour_ns)
    assert rolled_up == found_after(0, {60})
