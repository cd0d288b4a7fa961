"""Real captures against msprof's own CSVs, which the standard library reads here."""

import csv
import shutil
from decimal import Decimal

import polars as pl
import pytest

from tests.sources.samples import NO_ID, metrics_of, read, tasks_of

RENAMED = {
    "Name": "Op Name",
    "Type": "OP Type",
    "Accelerator Core": "Task Type",
    "Start Time(us)": "Task Start Time(us)",
    "Duration(us)": "Task Duration(us)",
    "Block Dim": "Block Num",
    "Mix Block Dim": "Mix Block Num",
}
TEXTS = {
    "OP Type": "op_type",
    "Task Type": "task_type",
    "OP State": "op_state",
    "HF32 Eligible": "hf32",
    "Input Shapes": "input_shapes",
    "Input Data Types": "input_dtypes",
    "Input Formats": "input_formats",
    "Output Shapes": "output_shapes",
    "Output Data Types": "output_dtypes",
    "Output Formats": "output_formats",
    "Op Name": "op_name",
}
NUMBERS = {
    "Task ID": "task",
    "Stream ID": "stream",
    "Context ID": "context",
    "Model ID": "model_id",
    "Block Num": "block_num",
    "Mix Block Num": "mix_block_num",
}


def nanoseconds(text):
    return round(Decimal(text) * 1000)


def assert_equals_table(recording, path):
    with path.open(newline="") as file:
        header, *lines = csv.reader(file)
    header = [RENAMED.get(title, title) for title in header]
    rows = [dict(zip(header, line, strict=True)) for line in lines if len(line) == len(header)]
    rows.sort(key=lambda row: Decimal(row["Task Start Time(us)"]))
    ops = [row for row in rows if row["Op Name"].startswith("hcom_")]
    kernels = [row for row in rows if not row["Op Name"].startswith("hcom_")]
    metrics = header[header.index("Context ID") + 1 :] if "Context ID" in header else []
    assert metrics_of(recording) == metrics, path

    records = recording.parts[0]
    found_ops = records.rows("communication").to_dicts() if "communication" in records.tables else []
    found_tasks = tasks_of(recording).to_dicts()
    for row, found in zip([*ops, *kernels], [*found_ops, *found_tasks], strict=True):
        assert found["start_ns"] == nanoseconds(row["Task Start Time(us)"]), path
        assert found["end_ns"] - found["start_ns"] == nanoseconds(row["Task Duration(us)"]), path
        assert (found["op_name"], found["op_type"]) == (row["Op Name"], row["OP Type"]), path
    for row, found in zip(kernels, found_tasks, strict=True):
        for title in TEXTS.keys() & row.keys():
            assert found[TEXTS[title]] == row[title].strip('"'), (path, title)
        for title in NUMBERS.keys() & row.keys():
            assert found[NUMBERS[title]] == (NO_ID if row[title] in ("N/A", "-1") else int(row[title])), path
        for name in metrics:
            expected = None if row[name] == "N/A" else pytest.approx(float(row[name]), abs=0.000_500_1)
            assert found[name] == expected, (path, name)


def test_every_task_table_gives_its_rows(captures):
    tables = [*captures.rglob("op_summary*.csv"), *captures.rglob("kernel_details.csv")]
    assert len(tables) > 25
    for path in tables:
        assert_equals_table(read(path).only, path)


def test_each_db_gives_the_op_summary_of_its_run(captures):
    pairs = [(db, table) for db in captures.rglob("msprof_*.db") for table in db.parent.glob("*/op_summary*")]
    assert len(pairs) >= 4
    for db, table in pairs:
        result = read(db)
        assert (result.only.format, result.problems) == ("unified_db:1", [])
        assert_equals_table(result.only, table)
        assert result.only.source == read(table).only.source
        assert result.only.session == read(table).only.session


def test_totals_match_op_statistic(captures):
    statistics = list(captures.rglob("op_statistic*.csv"))
    assert len(statistics) > 10
    for path in statistics:
        groups = read(path.parent).tasks.group_by("op_type", "task_type").agg(pl.len(), pl.sum("duration_ns"))
        found = {(op, core): (count, total) for op, core, count, total in groups.iter_rows()}
        with path.open(newline="") as file:
            for row in csv.DictReader(file):
                count, total = found[row["OP Type"], row["Core Type"]]
                assert count == int(row["Count"]), path
                assert abs(total - nanoseconds(row["Total Time(us)"])) <= count**0.5 + 1, path


@pytest.mark.parametrize("level", ["level0", "level1"])
def test_torch_dbs_hold_the_same_ops_as_the_csvs_of_that_workload(captures, level):
    dbs, tables = read(captures / "torch-db" / level), read(captures / f"torch-csv-{level}")
    assert dbs.problems == tables.problems == []
    assert [(r.source.host, r.source.device, r.session.rank) for r in dbs.recordings] == [
        ("ubuntu", 0, 0),
        ("ubuntu", 1, 1),
    ]
    for db, table in zip(dbs.recordings, tables.recordings, strict=True):
        described = ["op_type", "task_type", "input_shapes", "input_dtypes", "block_num"]
        # They are separate runs, whose streams interleave differently.
        assert sorted(tasks_of(db)[described].rows()) == sorted(tasks_of(table)[described].rows())
        assert len(db.parts[0].tables["communication"]) == len(table.parts[0].tables["communication"]) == 4
        # These captures have no info.json, which cube utilisation needs.
        assert metrics_of(db) == metrics_of(table)[:-1]


def test_a_run_in_two_formats_counts_once_and_has_one_id_wherever_it_lies(captures, tmp_path):
    whole = read(captures / "torch-both-formats")
    assert (whole.only.format, whole.only.source.host, whole.problems) == (
        "op_summary:1",
        "hdspace-32g-outer-17",
        [],
    )
    assert whole.only.session.labels["cann_version"] == "9.1.0"
    (details,) = (captures / "torch-both-formats").rglob("kernel_details.csv")
    assert read(details).only.source == whole.only.source
    moved = read(shutil.copyfile(details, tmp_path / "table.txt"), with_pmu=False)
    assert (moved.only.source.session, moved.only.format) == (whole.only.source.session, "kernel_details:1")


def test_every_folder_gives_a_result_or_a_cause(captures):
    sessions = []
    for folder in (path for path in captures.iterdir() if path.is_dir()):
        result = read(folder)
        assert result.recordings or result.rejections, folder
        sessions += [recording.source.session for recording in result.recordings]
    assert len(set(sessions)) == len(sessions) > 30
    assert "aborted" in read(captures / "raw-310b-aborted").rejections[0]
    assert "line 17: the row has 31 cells" in read(captures / "torch-csv-2023/test_rank_0").rejections[0]
