import json
import subprocess

import pytest

from fleetprof.cli import report as command
from fleetprof.records.session import Source
from fleetprof.views.catalog import VIEWS
from tests.making import as_lines, info, pmu, task
from tests.msprof_answers import read_csv
from tests.processes import FLEETPROF, environment, invoke, report


@pytest.fixture
def write(tmp_path):
    def write(*records, name="run", **source):
        with (tmp_path / f"{name}.jsonl").open("ab") as file:
            file.write(as_lines(records, Source(**{"host": "h", "device": 0, "session": name, **source})))
        return tmp_path / f"{name}.jsonl"

    return write


def test_the_command_offers_every_view():
    assert set(command.VIEWS) == set(VIEWS)


@pytest.mark.parametrize("form", ["table", "csv", "json"])
def test_every_view_copes_with_no_rows(write, form):
    path = write({"kind": "session"})
    for view in VIEWS:
        assert report(path, "--view", view, "--format", form, "--host", "nobody").stdout


def test_halves_round_away_from_zero_as_in_msprof(write):
    path = write(info(1), task(1, 0, 62), task(1, 100, 63), info(2, "Rest"), task(2, 200, 200_000 - 125))
    assert (
        report(path, "--format", "csv").stdout.splitlines()[2]
        == "0,Add,AI_CORE,2,0.125,0.062,0.063,0.063,0.063"
    )


def test_wait_time_is_exact_and_restarts_on_each_device(write):
    for device in (10, 2):
        path = write(
            info(1),
            task(1, device, 1000),
            task(1, device + 1341, 5000),
            task(1, device + 2000),
            device=device,
        )
    rows = read_csv(report(path, "--view", "op-summary", "--format", "csv").stdout)
    waits = ["0.000", "0.341", "0.000"]
    assert [(row["Device_id"], row["Task Wait Time(us)"]) for row in rows] == [
        (d, w) for d in ("2", "10") for w in waits
    ]
    assert rows[0]["Task Start Time(us)"] == "1800000000000000.002\t"


def test_each_replay_shows_its_own_counters_or_none(write):
    path = write(info(1), task(1, 0), task(1, 2000), task(1, 4000), pmu(1, 2500, 2.0), pmu(1, 4500, 3.0))
    rows = read_csv(report(path, "--view", "op-summary", "--format", "csv").stdout)
    assert [row["total_cycles"] for row in rows] == ["N/A", "2", "3"]


def test_names_stay_text_in_spreadsheets_and_terminals(write):
    names = ["=cmd|'/c calc'!A1", "-2+3", "@SUM(1)", 'a,"b"\nc', "\x1b[2J[bold]x"]
    path = write(*(r for n, name in enumerate(names) for r in (info(n, name), task(n, 0, 100 - n))))
    printed = [row["OP Type"] for row in read_csv(report(path, "--format", "csv").stdout)]
    assert printed == ["'" + name for name in names[:3]] + names[3:]
    assert [row["op_type"] for row in json.loads(report(path, "--format", "json").stdout)] == names
    assert "?[2J[bold]x" in report(path).stdout


def test_filters_select_workloads_devices_and_whole_windows(write):
    write(
        {"kind": "session", "workload": "train"},
        info(1, "Early"),
        task(1),
        info(2, "Late"),
        task(2, 120 * 10**9),
    )
    path = write(info(1, "Other"), task(1), device=1)

    def ops(*filters):
        return sorted(row["op_type"] for row in json.loads(report(path, "--format", "json", *filters).stdout))

    assert ops("--workload", "train") == ["Early", "Late"]
    assert ops("--device", 1) == ops("--workload", "unassigned") == ["Other"]
    assert ops("--since", "2027-01-15T08:02:30") == ["Late"]
    assert ops("--until", "2027-01-15 16:01+08:00") == ["Early", "Other"]


def test_a_copy_counts_once_and_other_records_for_an_ended_session_are_an_error(write, tmp_path):
    first = write(info(1), task(1), name="a", session="s")
    copy, other = (
        write(info(1), task(1), name="b", session="s"),
        write(info(1), task(1, 5), name="c", session="s"),
    )
    assert "counts once" in report(first, copy).stderr
    clash = report(first, other, "--format", "json", status=1)
    assert "already ended this session" in clash.stderr
    assert json.loads(clash.stdout)[0]["count"] == 1


def test_a_missing_path_is_named_and_the_rest_is_reported(write, tmp_path):
    done = report(tmp_path / "gone", write(info(1), task(1)), status=1)
    assert "gone" in done.stderr
    assert "Add" in done.stdout


def test_op_summary_from_a_store_without_task_rows_says_what_to_do(write, tmp_path):
    invoke("collect", write(info(1), task(1)), "--store", tmp_path / "store")
    assert "--task-rows" in report("--store", tmp_path / "store", "--view", "op-summary", status=1).stderr


def test_a_reader_that_stops_early_and_a_damaged_store_give_no_traceback(write, tmp_path):
    path = write(info(1), *(task(1, n * 2000) for n in range(20_000)))
    command = [*FLEETPROF, "report", path, "--view", "op-summary", "--format", "csv"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment()
    ) as piped:
        piped.stdout.readline()
        piped.stdout.close()
        assert piped.stderr.read() == b""
    invoke("collect", path, "--store", tmp_path / "store")
    next((tmp_path / "store/kind=op").rglob("*.parquet")).write_bytes(bytes(100))
    assert "Error: store " in report("--store", tmp_path / "store", status=1).stderr
