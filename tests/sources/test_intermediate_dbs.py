"""Real intermediate dbs are checked against msprof's CSVs in `raw/test_against_msprof.py`."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.sources.samples import read


@pytest.fixture
def analysed(captures, tmp_path):
    (folder,) = (captures / "raw-910b-div-level1").glob("PROF_*")
    ignored = shutil.ignore_patterns("data", "msprof_*.db")
    return shutil.copytree(folder, tmp_path / "PROF_1", ignore=ignored, copy_function=shutil.copyfile)


def change(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def test_the_last_task_info_wins_and_tasks_that_never_ran_are_left_out(analysed):
    change(
        analysed / "host/sqlite/ge_info.db",
        "INSERT INTO TaskInfo SELECT * FROM TaskInfo WHERE task_id = 1;"
        "UPDATE TaskInfo SET op_name = 'later' WHERE rowid = last_insert_rowid()",
    )
    change(
        analysed / "device_0/sqlite/ascend_task.db",
        "UPDATE AscendTask SET device_task_type = 'UNKNOWN', start_time = -1 WHERE task_id = 0",
    )
    result = read(analysed)
    assert (result.tasks.height, result.problems) == (509, [])
    assert result.tasks["task", "op_name"].row(0) == (1, "later")


def test_communication_is_named_as_missing(analysed):
    change(analysed / "device_0/sqlite/hccl_single_device.db", "CREATE TABLE HCCLOpSingleDevice (op_name)")
    result = read(analysed)
    assert result.tasks.height == 510
    assert "incomplete: communication ops are not read" in result.rejections[0]


def test_wild_times_and_damaged_dbs_are_rejected(analysed):
    path = analysed / "device_0/sqlite/ascend_task.db"
    change(path, "UPDATE AscendTask SET duration = 1e300 WHERE task_id = 9")
    result = read(analysed)
    assert (result.tasks.height, len(result.rejections)) == (509, 1)
    path.write_bytes(path.read_bytes()[:9000])
    assert "damaged or cut short" in read(analysed).rejections[0]
