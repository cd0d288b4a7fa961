import json

from tests.sources.samples import HEADER, T0, db_info, db_task, read, row, write, write_db


def without_device(path):
    return write(path, *(line.partition(",")[2] for line in (HEADER, row())))


def test_each_device_is_a_recording(tmp_path):
    result = read(
        write(tmp_path / "t.csv", HEADER, row(1, device=10), row(2, device=2), row(3, device=10)), device=5
    )
    assert [(r.source.device, len(r.parts[0].tables["task"])) for r in result.recordings] == [(2, 1), (10, 2)]


def test_where_the_device_comes_from(tmp_path):
    path = without_device(tmp_path / "x_ascend_pt/ASCEND_PROFILER_OUTPUT/kernel_details.csv")

    def identity(**overrides):
        recording = read(path, **overrides).only
        return recording.source.host, recording.source.device, recording.session.labels.get("device_from")

    assert identity() == ("unknown", 0, "default")
    write(tmp_path / "x_ascend_pt/profiler_info_11.json", json.dumps({"rank_id": "11"}))
    assert identity() == ("unknown", 11, "rank")
    assert identity(host="given", device=4) == ("given", 4, None)
    info = {"hostname": "n1", "DeviceInfo": [{"id": 3}]}
    write(tmp_path / "x_ascend_pt/PROF_1/device_3/info.json.3", json.dumps(info))
    assert identity(host="given", device=4) == ("n1", 3, None)
    write(
        tmp_path / "x_ascend_pt/PROF_1/device_4/info.json.4", json.dumps(info | {"DeviceInfo": [{"id": 4}]})
    )
    assert "has 2 devices" in read(path).notes[0]


def test_older_exports_take_the_device_from_their_folder(tmp_path):
    for device in (0, 1):
        without_device(tmp_path / f"PROF_1/device_{device}/summary/op_summary_{device}_1.csv")
    result = read(tmp_path)
    assert ([recording.source.device for recording in result.recordings], result.problems) == ([0, 1], [])


def test_broken_metadata_costs_only_its_facts(tmp_path):
    write(tmp_path / "profiler_info.json", "{")
    result = read(write(tmp_path / "t.csv", HEADER, row()))
    assert (result.tasks.height, result.rejections) == (1, [])
    assert "profiler_info.json" in result.notes[0]


def test_the_session_survives_the_differences_between_exports(tmp_path):
    def session(start, duration, name="mm"):
        table = write(tmp_path / "t.csv", HEADER, row(1, name, f"{T0 // 1000 + start}", duration))
        return read(table).only.source.session

    db = write_db(
        tmp_path / "m.db",
        TASK=[db_task(9, 0, 10), db_task(1, 500_120, 502_119)],
        COMPUTE_TASK_INFO=[db_info(9, taskType="WRITE_BACK"), db_info(1)],
    )
    assert read(db).only.source.session == session(500.25, "2.000") == session(500, "2", "Default/Op/mm")
    assert len({session(500, "2"), session(1500, "2"), session(500, "2.2"), session(500, "2", "add")}) == 4
