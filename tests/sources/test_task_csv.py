import csv
import io

import pytest

from fleetprof.sources import text_pieces
from tests.sources.samples import HEADER, T0, metrics_of, read, row, write

ROWS = [row(1), row(2, duration="1892.920"), row(3, duration="0.5")]
TEXT = "".join(f"{line}\n" for line in (HEADER, *ROWS))


def rewritten(cell=str, **dialect):
    out = io.StringIO()
    header, *rows = csv.reader(io.StringIO(TEXT))
    csv.writer(out, **dialect).writerows([header, *([cell(c) for c in each] for each in rows)])
    return out.getvalue()


RESAVED = {
    "byte order mark": "\ufeff" + TEXT,
    "CRLF": TEXT.replace("\n", "\r\n"),
    "CR": TEXT.replace("\n", "\r"),
    "no last line feed": TEXT[:-1],
    "upper-case header": TEXT.replace(HEADER, HEADER.upper()),
    "full-width brackets": TEXT.replace("(us)", "\uff08us\uff09"),
    "title": 'Step 13, "before\n\nsep=,\n' + TEXT,
    "empty rows": TEXT.replace("\n", "\n\n" + "," * 12 + "\n"),
    "rows of empty cells": TEXT + "," * 12 + "\n",
    "all quoted": rewritten(quoting=csv.QUOTE_ALL),
    "tabs": rewritten(delimiter="\t"),
    "padded": rewritten(lambda cell: f" {cell} "),
    "space before quotes": TEXT.replace(',"""', ', """'),
    "decimal commas": rewritten(lambda cell: cell.replace(".", ","), delimiter=";"),
    "some decimal commas": rewritten(lambda c: c if c == "1.25" else c.replace(".", ","), delimiter=";"),
    "thousands": rewritten(lambda cell: {"1892.920": "1,892.920", "4000": "4,000.0"}.get(cell, cell)),
    "pandas": rewritten(lambda cell: {"N/A": "", "2": "2.0"}.get(cell, cell)),
}


def test_times_are_exact_and_shapes_lose_their_quotes(tmp_path):
    result = read(write(tmp_path / "any name.txt", HEADER, *ROWS))
    assert result.tasks["start_ns"][0] == T0 + 100_003_123
    assert result.tasks["duration_ns"].to_list() == [12_380, 1_892_920, 500]
    assert result.tasks["input_shapes"][0] == "8,16;8"
    assert (metrics_of(result.only), result.only.session.pmu) == (
        ["aicore_time(us)", "aic_total_cycles"],
        True,
    )


@pytest.mark.parametrize("change", RESAVED)
def test_a_resaved_file_gives_the_same_result(tmp_path, change):
    (tmp_path / "resaved.csv").write_bytes(RESAVED[change].encode())
    original, resaved = read(write(tmp_path / "t.csv", HEADER, *ROWS)), read(tmp_path / "resaved.csv")
    assert resaved.problems == []
    assert resaved.only.source == original.only.source
    assert resaved.tasks.equals(original.tasks)


@pytest.mark.parametrize("piece", [70, 2**20])
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (row(name="f<a,b>"), "14 cells and the header has 13"),
        (row()[:40], "cut off"),
        (row(name='"open'), "quote"),
        (row(duration="N/A"), "`Task Duration(us)` must be a plain number of microseconds, not 'N/A'"),
        (row(duration='"1,234"'), "not '1,234'"),
        (row(duration="7e15"), "`end_ns` must be"),
        (row(duration="90000000000"), "over 24 hours"),
        (row(start="0", duration="0"), "at time 0"),
        (row(start="-5"), "`start_ns` must be"),
        (row(start=str(2**63)), "must be a plain number"),
        (row(device=70000), "`device` must be"),
        (row(device="1.5"), "`Device_id` must be a whole number"),
        (row().replace("4294967295", "-7"), "`model_id` must be"),
        (row(task=2**32), "`task` must be"),
        (row(name="x" * 20_000), "`op_name` must be a text of at most"),
        (row(name="x" * 3_000_000), "longer than"),
        (row(name="\udcff"), "not UTF-8"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_a_bad_row_is_named_and_the_rest_is_kept(tmp_path, monkeypatch, piece, bad, cause):
    monkeypatch.setattr(text_pieces, "PIECE_CHARACTERS", piece)
    path = tmp_path / "t.csv"
    path.write_bytes(
        "\n".join(["title", HEADER, ROWS[0], "", bad, *ROWS[1:]]).encode(errors="surrogateescape")
    )
    result = read(path)
    (rejection,) = result.rejections
    assert rejection.startswith(f"{path}, line 5: ")
    assert cause in rejection
    assert result.tasks["duration_ns"].to_list() == [12_380, 1_892_920, 500]
    assert len(result.only.parts[0].shared["task_info"]) == 1


def test_problems_are_capped(tmp_path):
    result = read(write(tmp_path / "t.csv", HEADER, row(), *["junk"] * 1000))
    assert len(result.rejections) == 21
    assert "1,000 problems in all" in result.rejections[-1]


def test_a_bad_metric_costs_only_that_cell(tmp_path):
    path = write(tmp_path / "t.csv", HEADER, row().replace("1.25", "oops"))
    result = read(path)
    assert "`aicore_time(us)` must be a number" in result.rejections[0]
    assert result.tasks.select("aicore_time(us)", "aic_total_cycles").row(0) == (None, 4000)
    unread = read(path, with_pmu=False)
    assert (unread.problems, unread.only.session.pmu, unread.only.source) == ([], False, result.only.source)


def test_a_task_that_ends_before_it_starts_is_passed_on(tmp_path):
    result = read(write(tmp_path / "t.csv", HEADER, row(duration="-1")))
    assert (result.problems, result.tasks["duration_ns"].to_list()) == ([], [-1000])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (HEADER.encode(), "no usable row"),
        (TEXT.encode("utf-16"), "UTF-16"),
        (TEXT.replace("Task Duration(us)", "Task Duration(ms)").encode(), "`Task Duration(us)`"),
        (TEXT.replace("Model ID", "Task ID").encode(), "`Task ID` twice"),
    ],
    ids=range(5),
)
def test_an_unusable_file_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "t.csv").write_bytes(content)
    result = read(tmp_path / "t.csv")
    assert result.recordings == []
    assert cause in result.rejections[0]


@pytest.mark.parametrize("start", ["1.69512E+15", "1695115378713660"])
def test_rounded_start_times_keep_durations_and_tell_runs_apart(tmp_path, start):
    def table(name, last):
        rows = [row(task, start=start) for task in range(30)]
        return write(tmp_path / name, HEADER, *rows, row(30, start=start, duration=last))

    result = read(table("a.csv", "20"), table("b.csv", "21"))
    assert (len(result.recordings), result.rejections) == (2, [])
    assert "cannot be known" in result.notes[0]
    alone = read(tmp_path / "a.csv")
    assert alone.only.session.labels["start_times"] == "rounded"
    assert alone.tasks["duration_ns"].sum() == 30 * 12_380 + 20_000


def test_communication_rows_are_those_without_a_task(tmp_path):
    op = row(name="hcom_allReduce__1_0_1", task_type="HCCL").replace(",1,2,", ",N/A,N/A,")
    result = read(write(tmp_path / "t.csv", HEADER, op, row(2, "AivKernel", task_type="HCCL")))
    assert result.only.parts[0].rows("communication")["op_name"].to_list() == ["hcom_allReduce__1_0_1"]
    assert result.tasks.select("op_name", "task_type").rows() == [("AivKernel", "COMMUNICATION")]


def test_level_0_communication_is_known_by_name(tmp_path):
    header = "Step ID,Name,Type,Accelerator Core,Start Time(us),Duration(us),Wait Time(us),Block Dim"
    rows = ["1,Default/Add-op1/Add,N/A,N/A,100.5,2,0,0", "1,hcom_send__1_0_1,N/A,N/A,103,9,0,0"]
    result = read(write(tmp_path / "t.csv", header, *rows))
    assert result.only.parts[0].rows("communication").select("op_name", "op_type").rows() == [
        ("hcom_send__1_0_1", "N/A")
    ]
    assert result.tasks["op_name"].to_list() == ["Default/Add-op1/Add"]
