import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from fleetprof.client import Session
from fleetprof.collector import courier, given_records
from fleetprof.collector.spool import Spool
from fleetprof.records.frame import decode_frame
from tests.collector.helpers import counted, example, sessions, settings_of, totals
from tests.processes import environment, wait_until

T0 = 1_798_900_000 * 10**9
INFO = {"stream": 1, "task": 1, "op_name": "mm", "op_type": "MatMul", "task_type": "AI_CORE"}
TASK = {"stream": 1, "task": 1, "start_ns": T0, "end_ns": T0 + 10}


def publish_tasks(session, count):
    starts = T0 + 100 * np.arange(count)
    session.publish_columns("task", stream=1, task=1, start_ns=starts, end_ns=starts + 10)


def run(command, fleet):
    done = subprocess.run(command, env=environment(**fleet.env), capture_output=True, text=True, timeout=90)
    assert (done.returncode, done.stderr) == (0, "")
    fleet.wait_until_stored()


@pytest.fixture
def offline(dead_address, tmp_path):
    with Session(brokers=dead_address, device=0, patience=0, spool=tmp_path) as session:
        yield session


def test_the_docs_example_reaches_the_store(fleet):
    run([sys.executable, "-c", example("python", "Session(")], fleet)
    assert totals(fleet.store, "my-job")["MatMul"] == (1000, 20_000_000)
    (session,) = [each for each in sessions(fleet.store, "my-job") if each["reading"] == "client:1/1"]
    assert (session["host"], session["state"]) == ("node-1", "ended")
    assert json.loads(session["labels"])["cann_version"] == "8.3"


@pytest.mark.skipif(not shutil.which("kcat"), reason="kcat is not installed")
def test_the_docs_kcat_command_reaches_the_store_as_one_message(fleet):
    before = sum(fleet.end_offsets().values())
    run(["sh", "-c", example("sh", "kcat")], fleet)
    assert totals(fleet.store, "my-job")["Add"] == (1, 4000)
    assert sum(fleet.end_offsets().values()) == before + 1


def test_importing_is_light():
    script = "import sys, fleetprof.client, fleetprof.mspti; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    assert "fleetprof.mspti" in loaded
    assert not {"polars", "pyarrow", "numpy", "kafka", "mspti"} & set(loaded)


def test_a_program_that_never_closes_its_session_still_ends_it(fleet):
    script = (
        "from fleetprof.client import Session\n"
        "session = Session(device=3, workload='unclosed')\n"
        f"session.publish_records([{INFO | {'kind': 'task_info'}}, {TASK | {'kind': 'task'}}])"
    )
    run([sys.executable, "-c", script], fleet)
    assert totals(fleet.store, "unclosed") == {"MatMul": (1, 10)}
    assert sessions(fleet.store, "unclosed")[0]["state"] == "ended"


def test_records_arrive_while_the_session_is_open_and_keep_their_order(fleet):
    with Session(device=1, workload="ordered", **settings_of(fleet)) as session:
        ends = np.full(3, T0 + 10)
        session.publish_columns("task_info", **INFO)
        session.publish_columns("task", **TASK | {"end_ns": ends})
        ends += 1000
        again = INFO | {"op_type": "Add", "kind": "task_info"}
        session.publish_records(
            [TASK | {"kind": "task"}, again, TASK | {"kind": "task", "task": np.int32(1)}]
        )
        wait_until(lambda: totals(fleet.store, "ordered") == {"MatMul": (4, 40), "Add": (1, 10)}, "a flush")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"start_ns": [1.7e18]}, "`start_ns` must hold integers"),
        ({"stream": [1, -1]}, "record 1, a `task`: `stream` must be a whole number"),
        ({"end_ns": np.array([2**63], "u8")}, "`end_ns` must be a whole number"),
        ({"task": None}, "`task` is missing"),
        ({"task": [1, "a"]}, "`task` is not a column of one type"),
        ({"strem": 1}, "no field `strem`"),
        ({"stream": [1, 2], "task": [1, 2, 3]}, "`task` has 3 values, but `stream` 2"),
        ({"start_ns": 0, "end_ns": 0}, "starts and ends at time 0"),
    ],
)
def test_a_wrong_column_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        given_records.from_columns("task", TASK | change)


def test_a_wrong_record_is_named_and_spoils_only_its_call(offline, tmp_path):
    with pytest.raises(ValueError, match="record 1: `op_name` must be a text"):
        offline.publish_records([TASK | {"kind": "task"}, INFO | {"kind": "task_info", "op_name": 5}])
    with pytest.raises(ValueError, match="record 0: `kind` must be one of"):
        offline.publish_records([TASK])
    with pytest.raises(ValueError, match="pmu=True"):
        offline.publish_columns("pmu", stream=1, task=1, end_ns=T0, metrics="a,b", values=np.ones((4, 2)))
    offline.publish_columns("memory_event", time_ns=T0, op="malloc", address=[2**64 - 1, 0])
    offline.publish_columns("task", **TASK | {"stream": []})
    assert not offline.close()
    frames = [decode_frame(message.value) for message in Spool(tmp_path).oldest(2**20).values()]
    assert {kind for frame in frames for kind in frame.records.tables} == {"memory_event"}
    assert frames[0].records.rows("memory_event")["address"].to_list() == [2**64 - 1, 0]
    with pytest.raises(ValueError, match="closed"):
        publish_tasks(offline, 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"device": 0}, "`brokers` is missing"),
        ({"brokers": "127.0.0.1:1"}, "`device` is missing"),
        ({"brokers": "127.0.0.1:1", "device": -1}, "--device"),
        ({"broker": "127.0.0.1:1"}, "`broker` is not a setting"),
    ],
)
def test_a_wrong_setting_is_named(settings, message, monkeypatch):
    monkeypatch.delenv("FLEETPROF_BROKERS", raising=False)
    with pytest.raises(ValueError, match=message):
        Session(**settings)


def test_what_an_outage_left_in_the_spool_goes_with_the_next_session(fleet, dead_address, tmp_path):
    with Session(brokers=dead_address, device=0, workload="outage", patience=0, spool=tmp_path) as session:
        session.publish_columns("task_info", **INFO)
        publish_tasks(session, 500)
    assert not session.close()
    assert Session(device=0, spool=tmp_path, **settings_of(fleet)).close()
    fleet.wait_until_stored()
    assert totals(fleet.store, "outage") == {"MatMul": (500, 5000)}


@pytest.mark.parametrize(
    ("module", "limit"), [(given_records, "MAX_HELD_BYTES"), (courier, "MAX_QUEUED_BYTES")]
)
def test_drops_reach_the_fleet_as_lost(fleet, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 100_000 if module is given_records else 2000)
    # So that only the second's flush makes room.
    monkeypatch.setattr(given_records.Held, "is_filling", False)
    with Session(device=2, workload=limit, **settings_of(fleet)) as session:
        session.publish_columns("task_info", **INFO)
        for _ in range(40):
            publish_tasks(session, 1000)
    assert session.dropped and not session.close()
    fleet.wait_until_stored()
    assert counted(fleet.store, limit, "lost") == session.dropped
    assert counted(fleet.store, limit, "used") == 40_001 - session.dropped
