import os
from pathlib import Path

import pytest

from fleetprof.sources.reading import Overrides, read_paths
from tests.sources.samples import HEADER, db_info, db_task, read, row, write, write_db

OUTPUT = "PROF_1/mindstudio_profiler_output"


def test_the_newest_export_is_read_with_all_its_slices(tmp_path):
    folder = tmp_path / OUTPUT
    write(folder / "op_summary_20250101000000.csv", HEADER, row(50))
    write(folder / "op_summary_slice_0_20250201000000.csv", HEADER, row(60))
    for number in range(12):
        write(folder / f"op_summary_slice_{number}_2025030100000{number // 5}.csv", HEADER, row(number))
    result = read(tmp_path)
    assert (result.tasks["task"].to_list(), result.problems) == (list(range(12)), [])
    assert read(*folder.iterdir()).tasks.equals(result.tasks)


def test_missing_and_unreadable_slices_are_reported(tmp_path):
    write(tmp_path / "op_summary_slice_0_20250101000000.csv", HEADER, row(1))
    write(tmp_path / "op_summary_slice_2_20250101000000.csv")
    result = read(tmp_path)
    assert result.tasks.height == 1
    assert "slice_2_20250101000000.csv: the file is empty" in result.rejections[0]
    assert "lacks 1 of its slices" in result.rejections[1]


def test_the_next_format_is_read_when_the_best_is_not_readable(tmp_path):
    write(tmp_path / "x_ascend_pt" / OUTPUT / "op_summary_20250101000000.csv")
    write(tmp_path / "x_ascend_pt/PROF_1/msprof_20250101000000.db", "junk")
    write(tmp_path / "x_ascend_pt/ASCEND_PROFILER_OUTPUT/kernel_details.csv", HEADER, row())
    result = read(tmp_path)
    assert (result.tasks.height, result.rejections) == (1, [])
    assert "reading msprof_20250101000000.db instead" in result.notes[0]
    assert "reading kernel_details.csv instead" in result.notes[1]


def test_loose_files_are_runs_of_their_own_and_copies_count_once(tmp_path):
    write(tmp_path / "op_summary_20250101000000.csv", HEADER, row(1))
    write(tmp_path / "op_summary_20250201000000.csv", HEADER, row(2))
    write(tmp_path / "old/op_summary (1).csv", HEADER, row(2))
    write(tmp_path / "notes.csv", "a,b")
    write(tmp_path / "loss.jsonl", '{"loss": 1}')
    (tmp_path / "old/loop").symlink_to(tmp_path)
    result = read(tmp_path, tmp_path / "old")
    assert (len(result.recordings), result.rejections) == (2, [])
    (note,) = result.notes
    assert "counts once" in note


def test_ranks_gathered_in_one_output_folder_are_all_read(tmp_path):
    for rank in range(2):
        path = tmp_path / f"ASCEND_PROFILER_OUTPUT/ascend_pytorch_profiler_{rank}.db"
        write_db(path, TASK=[db_task(1, 0, 9, deviceId=rank)], COMPUTE_TASK_INFO=[db_info(1)])
    assert [recording.source.device for recording in read(tmp_path).recordings] == [0, 1]


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("PROF_2/device_0/data/stars_soc.data.0.slice_0", "has no info.json"),
        ("PROF_2/device_0/start_info.0", "aborted"),
        ("y_ascend_pt/PROF_2/device_0/data/stars_soc.data.0.slice_0", "has no info.json"),
        ("y_ascend_pt/profiler_info.json", "not exported"),
    ],
)
def test_a_capture_without_a_task_table_is_reported_once(tmp_path, file, cause):
    write(tmp_path / OUTPUT / "op_summary_20250101000000.csv", HEADER, row())
    write(tmp_path / file)
    result = read(tmp_path)
    (rejection,) = result.rejections
    assert cause in rejection
    assert result.tasks.height == 1


def test_a_path_that_gives_nothing_is_reported(tmp_path):
    os.mkfifo(tmp_path / "op_summary.csv")
    result = read(tmp_path, tmp_path / "absent", tmp_path / "op_summary.csv")
    causes = ["holds nothing that can be read", "No such file", "neither a file nor a folder"]
    assert all(cause in line for cause, line in zip(causes, result.rejections, strict=True))


def test_a_capture_is_known_from_inside_it(tmp_path, monkeypatch):
    path = write(
        tmp_path / "n1_7_20250101000000123_ascend_pt/ASCEND_PROFILER_OUTPUT/kernel_details.csv", HEADER, row()
    )
    monkeypatch.chdir(path.parent)
    assert [read(Path(name)).only.source.host for name in (".", "..", path.name)] == ["n1"] * 3


def test_captures_are_read_one_at_a_time_with_progress(tmp_path):
    paths = [write(tmp_path / f"{task}/kernel_details.csv", HEADER, row(task)) for task in (1, 2)]
    size, progress = paths[0].stat().st_size, []
    recordings = read_paths([tmp_path], Overrides(), pytest.fail, lambda *bytes: progress.append(bytes))
    next(recordings)
    assert progress[-1] == (size, 2 * size)
    next(recordings)
    assert progress[-1] == (2 * size, 2 * size)
