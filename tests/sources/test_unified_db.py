import json

import pytest

from tests.sources.samples import T0, db_info, db_task, metrics_of, read, tasks_of, write, write_db


def pmu(id, name, value):
    return {"globalTaskId": id, "name": name, "value": value}


def op(name, start, connection):
    return {"opName": name, "startNs": T0 + start, "endNs": T0 + start + 5, "connectionId": connection}


def test_only_kernels_are_records(tmp_path):
    tasks = [
        db_task(1, 0, 10),
        db_task(2, 20, 30, "NOTIFY_WAIT"),
        db_task(3, 40, 60),  # The outer row of the next.
        db_task(4, 42, 58, "MIX_AIC", taskId=3, contextId=0),
        db_task(5, 70, 80, taskId=3),  # The same ids after a wrap, with no task info.
        db_task(6, 90, 95),  # Part of a communication op.
        db_task(7, 96, 99, "KERNEL_AICPU"),
    ]
    path = write_db(
        tmp_path / "any.sqlite",
        TASK=tasks,
        COMPUTE_TASK_INFO=[
            db_info(1, blockNum=8, blockDim="1,1"),
            db_info(4, "mix", blockNum=2, blockDim="1"),
        ],
        COMMUNICATION_TASK_INFO=[{"globalTaskId": 6}],
        COMMUNICATION_SCHEDULE_TASK_INFO=[db_info(7, "xAicpuKernel")],
    )
    before = path.read_bytes()
    assert read(path).tasks.select("op_name", "duration_ns", "block_num").rows() == [
        ("mm", 10, 8),
        ("mix", 16, 2),
        (None, 10, None),
        ("xAicpuKernel", 3, 0),
    ]
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_what_ended_before_the_session_is_left_out(tmp_path):
    result = read(
        write_db(
            tmp_path / "m.db",
            TASK=[db_task(1, 0, 99), db_task(1, 99, 101), db_task(1, 150, 50)],
            COMPUTE_TASK_INFO=[db_info(1)],
            COMMUNICATION_OP=[op("early", 99, 1), op("kept", 100, 1)],
            SESSION_TIME_INFO=[{"startTimeNs": T0 + 100}],
        )
    )
    assert result.tasks["duration_ns"].to_list() == [2, -100]
    assert result.only.parts[0].rows("communication")["op_name"].to_list() == ["kept"]


def test_pmu_rows_pair_with_replays_only_where_counts_agree(tmp_path):
    path = write_db(
        tmp_path / "m.db",
        TASK=[db_task(1, 20, 30), db_task(1, 0, 10), db_task(2, 40, 50), db_task(2, 60, 70)],
        COMPUTE_TASK_INFO=[db_info(1), db_info(2)],
        TASK_PMU_INFO=[
            pmu(1, "aic_total_time", 7),
            pmu(2, "aic_total_time", 9),
            pmu(1, "aic_total_time", 8.5),
        ],
    )
    result = read(path)
    assert result.tasks["aicore_time(us)"].to_list() == [0.007, 0.0085, None, None]
    assert "2 executions get no PMU" in result.notes[0]
    assert not read(path, with_pmu=False).only.session.pmu


def test_metrics_get_op_summarys_names_and_order(tmp_path):
    names = [
        "aiv_l1_read_bw",
        "aiv_l2_read_bw",
        "aiv_main_mem_read_bw",
        "aic_GM_to_L1_datas",
        "aic_ub_read_bw",
    ]
    samples = [pmu(1, name, 1) for name in names]
    path = write_db(
        tmp_path / "m.db", TASK=[db_task(1, 0, 9)], COMPUTE_TASK_INFO=[db_info(1)], TASK_PMU_INFO=samples
    )
    assert metrics_of(read(path).only) == [
        "aic_GM_to_L1_datas(KB)",
        "aiv_main_mem_read_bw(GB/s)",
        "aiv_l2_read_bw(GB/s)",
    ]


def test_derived_metrics(tmp_path):
    values = {"total_cycles": 5000, "mac_ratio": 0.2, "vec_ratio": 0.4, "mte2_ratio": 0.6}
    path = write_db(
        tmp_path / "m.db",
        TASK=[db_task(1, 0, 1000)],
        COMPUTE_TASK_INFO=[db_info(1)],
        TASK_PMU_INFO=[pmu(1, name, value) for name, value in values.items()],
    )
    write(
        tmp_path / "info.json",
        json.dumps({"DeviceInfo": [{"id": 0, "aic_frequency": "1000", "ai_core_num": 20}]}),
    )
    assert read(path).tasks.select("memory_bound", "cube_utilization(%)").row(0) == pytest.approx((1.5, 25))


def test_an_op_without_a_device_goes_to_that_of_its_tasks(tmp_path):
    result = read(
        write_db(
            tmp_path / "m.db",
            TASK=[db_task(1, 0, 10), db_task(2, 0, 20, deviceId=3)],
            COMPUTE_TASK_INFO=[db_info(1), db_info(2)],
            COMMUNICATION_OP=[op("linked", 5, 2), op("orphan", 6, 77)],
        )
    )
    first, second = result.recordings
    assert (first.source.device, tasks_of(first)["duration_ns"].to_list()) == (0, [10])
    assert (second.source.device, second.parts[0].rows("communication")["op_name"].to_list()) == (
        3,
        ["linked"],
    )
    assert "COMMUNICATION_OP row 2: `device` is missing" in result.rejections[0]


def test_bad_rows_are_named_and_the_rest_is_kept(tmp_path):
    tasks = [db_task(1, 0, 10), db_task(1, -T0, -T0), db_task(1, 0, 0, endNs=2.0**63), db_task(2, 20, 30)]
    result = read(
        write_db(
            tmp_path / "m.db",
            TASK=[*tasks, db_task(1, 0, 0, startNs=None)],
            COMPUTE_TASK_INFO=[db_info(1), db_info(2, b"\xff")],
            SESSION_TIME_INFO=[{"startTimeNs": T0}],
        )
    )
    causes = [
        "row 2: it starts and ends",
        "row 3: `end_ns`",
        "row 4: `op_name` is not UTF-8",
        "row 5: `start_ns`",
    ]
    assert all(cause in line for cause, line in zip(causes, result.rejections, strict=True))
    assert result.tasks["duration_ns"].to_list() == [10]


def test_an_unusable_db_is_refused_with_its_cause(tmp_path):
    whole = write_db(tmp_path / "odd ?#% name.db", TASK=[db_task(n, 0, 9) for n in range(500)])
    assert read(whole).tasks.height == 500
    (tmp_path / "cut.db").write_bytes(whole.read_bytes()[:10_000])
    assert "damaged or cut short" in read(tmp_path / "cut.db").rejections[0]
    assert "no TASK table" in read(write_db(tmp_path / "other.db", NOTES=[{"a": 1}])).rejections[0]
    assert "not a SQLite database" in read(write(tmp_path / "text.db", "hello")).rejections[0]
    idle = write_db(tmp_path / "idle.db", TASK=[db_task(1, 0, 9, "PLACE_HOLDER_SQE")])
    assert "no usable kernel" in read(idle).rejections[0]
