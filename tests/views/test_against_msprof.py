"""`report` on every real capture, beside msprof's own answers."""

import csv
import json
from collections import defaultdict
from decimal import Decimal

import pytest

from tests.msprof_answers import assert_same_op_statistic, assert_same_op_summary, read_csv
from tests.processes import report
from tests.reference import union_ns


def test_every_capture_with_an_op_statistic_matches_it(captures):
    answers = sorted(captures.rglob("op_statistic*.csv"))
    assert len(answers) >= 12
    for answer in answers:
        ours = report(answer.parent.parent, "--format", "csv").stdout
        assert_same_op_statistic(read_csv(ours), read_csv(answer.read_text()))


def test_op_summary_from_each_unified_db_matches_msprofs_of_the_same_run(captures):
    pairs = [
        (db, summary)
        for db in captures.rglob("msprof_*.db")
        for summary in db.parent.rglob("op_summary*.csv")
    ]
    assert len(pairs) >= 4
    for db, summary in pairs:
        ours = report(db, "--view", "op-summary", "--format", "csv").stdout
        assert_same_op_summary(read_csv(ours), read_csv(summary.read_text()))


@pytest.mark.parametrize("capture", ["torch-qwen3-training", "torch-csv-level1/rank1_ascend_pt"])
def test_communication_and_busy_time_follow_from_the_task_table(captures, capture):
    with next((captures / capture).rglob("kernel_details.csv")).open() as file:
        rows = list(csv.DictReader(file))
    durations = defaultdict(list)
    for row in rows:
        if row["Task ID"] == "N/A":
            durations[row["Type"]].append(Decimal(row["Duration(us)"]))
    text = report(captures / capture, "--view", "communication-statistic", "--format", "csv").stdout
    assert text.startswith(
        "Device_id,OP Type,Count,Total Time(us),Min Time(us),Avg Time(us),Max Time(us),Ratio(%)\n"
    )
    found = {
        r["OP Type"]: [Decimal(r[c]) for c in ("Count", "Total Time(us)", "Min Time(us)", "Max Time(us)")]
        for r in read_csv(text)
    }
    assert (
        found == {name: [f(values) for f in (len, sum, min, max)] for name, values in durations.items()} != {}
    )

    starts = [int(Decimal(row["Start Time(us)"].strip()) * 1000) for row in rows]
    spans = [
        (start, start + int(Decimal(row["Duration(us)"]) * 1000))
        for start, row in zip(starts, rows, strict=True)
    ]
    (session,) = json.loads(report(captures / capture, "--view", "sessions", "--format", "json").stdout)
    assert session["busy_ns"] == union_ns(spans) < session["task_ns"] + session["communication_ns"] + 1


def test_a_level_0_table_says_so_and_lists_kernels_by_name(captures):
    table = report(captures / "raw-910b-add").stdout
    assert "aclnnAdd_AddAiCore_Add" in table
    assert "no op types" in table
    assert len(report(captures / "raw-910b-add", "--format", "csv").stdout.splitlines()) == 1


def test_captures_that_name_no_host_are_never_added_up_as_one_device(captures):
    rows = read_csv(
        report(captures / "torch-csv-small", captures / "msprof-csv-small", "--format", "csv").stdout
    )
    assert list(rows[0])[:2] == ["Host", "Device_id"]
    assert len({row["Host"] for row in rows}) == 2
