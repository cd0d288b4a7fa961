"""Copies of real captures, without msprof's outputs, against those outputs."""

import csv
import io
import shutil
from decimal import Decimal

import pytest
from click.testing import CliRunner

from fleetprof.cli.report import report as command
from tests.sources.raw.builder import Capture
from tests.sources.samples import NO_ID, read

OUTPUTS = ("mindstudio_profiler_output", "msprof_*.db")
SLACK_US = {"Task Duration(us)": "0.001", "Task Wait Time(us)": "0.25"}


@pytest.fixture(scope="module")
def runs(captures):
    folders = sorted(log.parents[2] for log in captures.glob("*/PROF_*/device_0/data/stars_soc.*.slice_0"))
    assert len(folders) >= 11
    return folders


def copy_without(folder, target, *names):
    ignored = shutil.ignore_patterns(*OUTPUTS, *names)
    return shutil.copytree(folder, target / folder.name, ignore=ignored, copy_function=shutil.copyfile)


def report(path, view):
    result = CliRunner().invoke(command, [str(path), "--view", view, "--format", "csv"])
    assert result.exit_code == 0, result.output
    return list(csv.DictReader(io.StringIO(result.stdout)))


def msprof_table(folder, name):
    for path in folder.glob(f"mindstudio_profiler_output/{name}_*.csv"):
        return list(csv.DictReader(io.StringIO(path.read_text().replace("Block Dim", "Block Num"))))
    return None


def assert_same_rows(ours, theirs, slack, folder):
    for our_row, their_row in zip(ours, theirs, strict=True):
        for title, cell in their_row.items():
            if cell.strip().replace(".", "").isdecimal():
                assert abs(Decimal(our_row[title]) - Decimal(cell)) <= Decimal(slack.get(title, 0)), (
                    folder,
                    title,
                )
            else:
                assert our_row[title] == (str(NO_ID) if cell == "-1" else cell), (folder, title)


def without_first_in_first_out(rows):
    """msprof gives replays 1 and 2 the PMU of 2 and 3. Cube utilisation follows from the duration."""
    replays = [row for row in rows if row["Op Name"] == "replay"]
    if replays:
        titles = list(replays[0])[list(replays[0]).index("Context ID") + 1 :]
        cells = [{title: row[title] for title in titles} for row in replays]
        for row, own in zip(replays, [cells[2], *cells[:2]], strict=True):
            row |= own
        replays[1]["cube_utilization(%)"], replays[2]["cube_utilization(%)"] = "15.152", "15.152"
    return rows


@pytest.mark.parametrize(("removed", "format"), [("sqlite", "raw:1"), ("data", "intermediate_dbs:1")])
def test_op_summary_and_identity_are_msprofs(runs, tmp_path, removed, format):
    for folder in runs:
        if format != "raw:1" and not (folder / "host/sqlite/ge_info.db").exists():
            continue
        bare = copy_without(folder, tmp_path, removed)
        (export,) = [*folder.glob("*/op_summary_*.csv"), *folder.glob("msprof_*.db")][:1]
        ours, theirs = read(bare).only, read(export).only
        assert (ours.format, ours.source, ours.session) == (format, theirs.source, theirs.session)

        rows, expected = report(bare, "op-summary"), msprof_table(folder, "op_summary")
        expected = without_first_in_first_out(expected or report(export, "op-summary"))
        assert list(rows[0]) == list(expected[0]) or expected[0]["Op Name"] == "N/A"
        # msprof's Python shifts all start times by the rounding of one float.
        shift = {"Task Start Time(us)": "0.25"} if ours.session.chip == "Ascend310B" else {}
        assert_same_rows(rows, expected, SLACK_US | shift, folder)


def test_op_statistic_is_msprofs(runs, tmp_path):
    slack = {f"{name} Time(us)": "0.001" for name in ("Total", "Min", "Avg", "Max")}
    checked = [(folder, rows) for folder in runs if (rows := msprof_table(folder, "op_statistic"))]
    assert len(checked) >= 5
    for folder, expected in checked:
        for path in (folder, copy_without(folder, tmp_path, "sqlite")):
            by_type = (
                sorted(rows, key=lambda row: row["OP Type"])
                for rows in (report(path, "op-statistic"), expected)
            )
            assert_same_rows(*by_type, slack, folder)


def test_a_torch_capture_that_was_never_analysed(captures, tmp_path):
    (folder,) = (captures / "raw-910b-div-level1").glob("PROF_*")
    outer = tmp_path / "n1_7_20260716110804431_ascend_pt"
    copy_without(folder, outer, "sqlite")
    (outer / "profiler_info_3.json").write_text('{"rank_id": 3}')
    result = read(tmp_path)
    assert (result.tasks.height, result.only.session.rank, result.problems) == (510, 3, [])


def test_chips_with_other_metrics_share_one_op_summary(captures, tmp_path):
    """With more rows than the view takes in one step."""
    folders = [next((captures / name).glob("PROF_*")) for name in ("raw-310b-lpnorm", "raw-910b-bad-pmu")]
    for folder in folders:
        copy_without(folder, tmp_path, "sqlite")
    long = Capture(tmp_path / "PROF_long")
    long.launch("replayed", 1)
    for replay in range(8300):
        long.run(1, 10 * replay, 10 * replay + 5)
        if replay % 1000 == 200:
            long.pmu(1, 10 * replay + 5, replay)
    long.write()
    rows = report(tmp_path, "op-summary")
    cycles = [(row["total_cycles"], row["aic_total_cycles"], row["aiv_total_cycles"]) for row in rows]
    assert len(rows) == 8302
    assert {each for each in cycles if each != ("N/A",) * 3} == {
        ("487066", "N/A", "N/A"),
        ("N/A", "0", "7613128287051"),
        *(("N/A", str(replay), "0") for replay in range(200, 8300, 1000)),
    }
    assert [row["aic_total_cycles"] for row in rows if row["Op Name"] == "replayed"][8200] == "8200"
