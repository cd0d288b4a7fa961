import sqlite3
from contextlib import closing

import polars as pl
import pytest

from tests.sources.msmonitor_samples import ADD, MARKER, STOP, append, collective, kernel, kernels
from tests.sources.samples import NO_ID, T0, db_info, db_task, read, tasks_of, write_db


def test_a_process_s_rotated_files_are_one_session_a_device(tmp_path):
    append(tmp_path, 0, kernels(0, 3) + collective(3) + MARKER)
    append(
        tmp_path, 1, kernel(4, "my_kernel", device=1, type="KERNEL_MIX_AIC") + collective(5, 2**64 - 1) + STOP
    )
    result = read(tmp_path)
    first, second = result.recordings
    assert not result.rejections
    assert [note.partition(": ")[2] for note in result.notes] == [
        "only kernels and communication ops are read, and not its other lines (marker)"
    ]
    assert (first.source.session, first.session.rank, second.source.device) == (second.source.session, 3, 1)
    described = ["op_name", "op_type", "task_type", "stream", "duration_ns"]
    assert tasks_of(first).select(described).rows() == [(ADD, "Add", "AI_VECTOR_CORE", 2, 10)] * 3
    assert tasks_of(second).select(described).rows() == [("my_kernel", "N/A", "MIX_AIC", 2, 10)]
    assert first.parts[0].rows("communication").select("op_type", "count", "dtype", "group").rows() == [
        ("hcom_allReduce_", 1024, "FP16", "group_0"),
        ("hcom_allReduce_", None, "FP16", "group_0"),
    ]


def test_each_start_and_each_process_is_a_run_of_its_own(tmp_path):
    append(tmp_path, 0, kernels(0, 2) + STOP)
    append(tmp_path, 1, kernels(2, 5))
    append(tmp_path, 0, kernels(5, 9) + STOP, pid=42, rank=-1)
    result = read(tmp_path)
    found = sorted((tasks_of(each).height, each.session.rank) for each in result.recordings)
    assert found == [(2, 3), (3, 3), (4, None)]
    assert len({each.source for each in result.recordings}) == 3
    assert ["no stop line" in note for note in result.notes] == [True]


def test_a_renamed_or_resaved_file_is_the_same_run(tmp_path):
    path = append(tmp_path / "as written", 0, kernels(0, 3) + STOP)
    text = path.read_text().replace("startNs", "STARTNS").replace("\n", "\r\n\r\n")
    (tmp_path / "copy.txt").write_text("\ufeff" + text.rstrip(), newline="")
    original, copy = read(path), read(tmp_path / "copy.txt")
    assert (copy.only.source, copy.problems) == (original.only.source, [])
    assert copy.tasks.equals(original.tasks)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (kernel(1)[:50] + "\n", "not JSON, or cut short"),
        ("null\n", "an event must be a JSON object with a `kind`"),
        (kernel(1, startNs=None), "`startNs` is missing"),
        (kernel(1, endNs=1.7e18), "`endNs` must be a whole number"),
        (kernel(1, startNs=2**63), "`startNs` must be a whole number"),
        (kernel(1, startNs=0, endNs=0), "it starts and ends at time 0"),
        (kernel(1, device=70_000), "`device` must be a whole number"),
        (kernel(1, name="x" * 20_000), "`op_name` must be a text of at most"),
    ],
)
def test_a_bad_line_is_named_and_the_others_are_kept(tmp_path, bad, cause):
    path = append(tmp_path, 0, kernel(0) + bad + kernel(2) + STOP)
    result = read(tmp_path)
    (rejection,) = result.rejections
    assert rejection.startswith(f"{path}, line 2: {cause}")
    assert result.tasks.height == 2


def test_files_with_markers_only_name_the_option_that_is_missing(tmp_path):
    append(tmp_path, 0, MARKER)
    assert "--mspti-activity-kind Kernel" in read(tmp_path).rejections[0]


def test_the_db_gives_the_same_types_once_it_has_its_names(tmp_path):
    placeholders = {"opType": "N/A", "taskType": "KERNEL_AIVEC", "blockDim": NO_ID, "inputShapes": "N/A"}
    op = {"opName": "hcom_allReduce__586_0_1", "opType": "hcom_allReduce_", "deviceId": 0}
    path = write_db(
        tmp_path / "msmonitor_41_20270102120000000_3.db",
        TASK=[db_task(n, 100 * n, 100 * n + 10, "KERNEL_AIVEC", taskId=NO_ID) for n in (1, 2)]
        + [db_task(3, 0, 900, "MsTx", taskId=NO_ID)],
        COMPUTE_TASK_INFO=[db_info(n, ADD, **placeholders) for n in (1, 2)],
        COMMUNICATION_OP=[op | {"startNs": T0, "endNs": T0 + 70}],
        HOST_INFO=[{"hostUid": "1", "hostName": "node-7"}],
        NPU_INFO=[{"id": 0, "name": "UNKNOWN"}],
    )
    result = read(tmp_path)
    assert (result.problems, result.only.source.host, result.only.session.chip) == ([], "node-7", None)
    described = result.tasks.select("op_type", "task_type", "block_num", pl.col("duration_ns"))
    assert described.rows() == [("Add", "AI_VECTOR_CORE", 0, 10)] * 2
    assert result.only.parts[0].rows("communication")["op_type"].to_list() == ["hcom_allReduce_"]
    with closing(sqlite3.connect(path)) as db:
        db.execute("DROP TABLE STRING_IDS")
    assert "msMonitor writes when it stops" in read(path).rejections[0]
