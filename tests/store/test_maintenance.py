import os
import time
from datetime import date, timedelta
from pathlib import Path

import polars as pl

from fleetprof.simulate.fleet import Fleet, FleetSpec
from fleetprof.store.maintenance import maintain, maintained, sweep
from fleetprof.store.store import Commit, Store
from fleetprof.store.table import RETENTION_DAYS, Table, today
from fleetprof.views.catalog import VIEWS, build_view
from fleetprof.views.view import Selection
from fleetprof.worker.lane import LaneOptions
from fleetprof.worker.local import LocalRunner
from tests.making import one_task
from tests.processes import wait_until

YEAR_2023_NS = 1_700_000_000 * 10**9


def days_on(days):
    return (date.fromisoformat(today()) + timedelta(days)).isoformat()


def fill(location, commits=14):
    runner = LocalRunner(Store(location, create=True), LaneOptions(task_rows=True))
    fleet = Fleet(FleetSpec(devices=2, rate=20, signatures=20, pmu=True), YEAR_2023_NS)
    for _ in range(commits):
        runner.send(fleet.advance(15))
        runner.commit()
    runner.send(fleet.end())
    runner.commit()


def every_view(location):
    return {name: build_view(name, Selection(Store(location))).data.rows() for name in VIEWS}


def test_compaction_and_roll_up_change_no_view_and_retention_goes_by_the_day_of_writing(location):
    fill(location)
    table, before = Table(location), every_view(location)
    rows = Store(location).scan("op").collect().height

    maintain(table)
    compacted = Store(location).scan("op").collect()
    assert len([file for file in table.live_files() if file.kind == "op"]) == 1
    assert (compacted.height < rows, compacted["window_ns"].n_unique()) == (True, 4)
    assert every_view(location) == before

    maintain(table, day=days_on(30))
    assert Store(location).scan("op").select("window_ns", "window_seconds").unique().collect()[
        "window_seconds"
    ].to_list() == [3600]
    assert every_view(location) == before
    assert pl.read_delta(location).filter(kind="op")["count"].sum() == compacted["count"].sum()

    table.change_setting(RETENTION_DAYS, 31)
    maintain(Table(location), day=days_on(31))
    assert every_view(location) == before
    maintain(table, day=days_on(32))
    assert table.live_files() == []


def test_two_maintainers_beside_a_live_writer_change_no_total(location):
    store = Store(location, create=True)
    with maintained(location, pause=0.01), maintained(location, pause=0.01):
        for written in range(1, 41):
            store.commit(Commit(one_task()))
            assert Store(location).scan("op").collect()["count"].sum() == written
        wait_until(lambda: Store(location).scan("op").collect().height < 15, "compaction")
    assert Store(location).scan("op").collect()["count"].sum() == 40


def test_the_sweep_removes_old_unreferenced_data_files_and_nothing_else(tmp_path):
    fill(str(tmp_path), commits=2)
    table, before = Table(str(tmp_path)), every_view(str(tmp_path))
    Store(str(tmp_path)).claim(["lane"])
    old_orphan = table.write_file("op", one_task()["op"], today(), 0)
    (tmp_path / "notes.txt").write_text("mine")
    for path in tmp_path.rglob("*"):
        if "_delta_log" not in path.parts:
            os.utime(path, (time.time() - 7200,) * 2)
    table.write_file("op", one_task()["op"], today(), 0)
    files = set(tmp_path.rglob("*"))
    sweep(table)
    assert files - set(tmp_path.rglob("*")) == {Path(table.files.address(old_orphan.path))}
    assert every_view(str(tmp_path)) == before


def test_a_replaced_file_outlasts_the_sweep_for_readers_that_still_need_it(tmp_path):
    fill(str(tmp_path))
    for path in tmp_path.rglob("*.parquet"):
        os.utime(path, (time.time() - 7200,) * 2)
    reader = Store(str(tmp_path)).scan("op")
    tasks = reader.collect()["count"].sum()
    maintain(Table(str(tmp_path)))
    sweep(Table(str(tmp_path)))
    assert reader.collect()["count"].sum() == tasks
