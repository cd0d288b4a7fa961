import struct

import pytest

from tests.sources.raw.builder import MIX_AIC
from tests.sources.samples import metrics_of, read

# Counter i holds 100 * (i + 1), of 1000 cycles at 1000 MHz: one bit a count is 100 * (i + 1) Mbit/s.
COUNTERS = tuple(range(100, 900, 100))
GB = 10**6 / 2**33

GROUPS = {
    "ArithmeticUtilization": (
        "49,4a,4b,4c,4d,4e,4f",
        {"mac_fp16_ratio": 0.1, "mac_int8_ratio": 0.2, "cube_fops": 4_096_000},
        {"vec_fp32_ratio": 0.3, "vec_fp16_ratio": 0.9, "vec_int32_ratio": 0.6, "vec_misc_ratio": 0.7}
        | {"vector_fops": 163_200},
    ),
    "Memory": (
        "15,16,31,32,f,10,12,13",
        {"l1_read_bw": 300 * 4096, "l1_write_bw": 400 * 1024}
        | (SHARED := {"main_mem_read_bw": 700 * 64, "main_mem_write_bw": 800 * 64})
        | (L2 := {"l2_read_bw": 500 * 2048, "l2_write_bw": 600 * 2048}),
        {"ub_read_bw": 100 * 1024, "ub_write_bw": 200 * 1024} | SHARED | L2,
    ),
    "MemoryL0": (
        "1b,1c,21,22,27,28,29,2a",
        {"l0a_read_bw": 100 * 4096, "l0a_write_bw": 200 * 4096, "l0b_read_bw": 300 * 4096}
        | {"l0b_write_bw": 400 * 2048, "l0c_read_bw_cube": 600 * 8192, "l0c_write_bw_cube": 800 * 8192},
        {"l0c_read_bw": 500 * 2048, "l0c_write_bw": 700 * 2048},
    ),
    "MemoryUB": (
        "10,13,37,38,3d,3e,43,44",
        SCALAR := {"ub_read_bw_scalar": 300 * 128, "ub_write_bw_scalar": 400 * 128},
        {"ub_read_bw_vector": 700 * 256, "ub_write_bw_vector": 800 * 256} | SCALAR,
    ),
    "ResourceConflictRatio": (
        "64,65,66",
        {},
        {"vec_bankgroup_cflt_ratio": 0.1, "vec_bank_cflt_ratio": 0.2, "vec_resc_cflt_ratio": 0.3},
    ),
    "L2Cache": (
        "500,502,504,506,508,50a",
        CACHE := {"write_cache_hit": 100, "write_cache_miss_allocate": 200, "r0_read_cache_hit": 300}
        | {"r0_read_cache_miss_allocate": 400, "r1_read_cache_hit": 500, "r1_read_cache_miss_allocate": 600},
        CACHE,
    ),
    "MemoryAccess": (
        "32,3d,3e,206,20c,50c,50d,50e",
        ACCESS := {"read_main_memory_datas(KB)": 187.5, "write_main_memory_datas(KB)": 75}
        | {"GM_to_L1_datas(KB)": -75, "L0C_to_L1_datas(KB)": 50, "L0C_to_GM_datas(KB)": 12.5}
        | {"GM_to_UB_datas(KB)": 37.5, "UB_to_GM_datas(KB)": 25},
        ACCESS,
    ),
}


def use_group(capture, group, events):
    for side in ("ai_core", "aiv"):
        capture.sample |= {f"{side}_metrics": group, f"{side}_profiling_events": events}


@pytest.mark.parametrize("group", GROUPS)
def test_every_metric_group(capture, group):
    events, *sides = GROUPS[group]
    use_group(capture, group, events)
    for task in (0, 1):
        capture.kernel("mm", task, 100 * task, 100 * task + 50)
        capture.pmu(task, 100 * task + 49, 1000, COUNTERS, ffts=task)
    result, columns = read(capture.write()), []
    for task, (side, time) in enumerate([("aic", "aicore_time(us)"), ("aiv", "aiv_time(us)")]):
        expected = {time: 0.5, f"{side}_total_cycles": 1000}
        for name, value in sides[task].items():
            expected |= {f"{side}_{name}(GB/s)": value * GB} if "_bw" in name else {f"{side}_{name}": value}
        assert result.tasks[list(expected)].row(task, named=True) == pytest.approx(expected)
        assert not any(result.tasks[list(expected)].row(1 - task))
        columns += expected
    assert (metrics_of(result.only), result.problems) == (columns, [])


def test_counters_follow_the_order_of_events_in_the_capture(capture):
    capture.sample["ai_core_profiling_events"] = "416,417,9,302,c,303,55,54"
    capture.kernel("mm", 1, 10, 20)
    capture.pmu(1, 20, 1000, COUNTERS)
    assert read(capture.write()).tasks["aic_icache_miss_rate", "aic_mac_ratio"].row(0) == (0.875, 0.3)


def test_a_record_goes_to_the_execution_that_contains_its_end(capture):
    capture.launch("mm", 1)
    for start in (10, 30, 50):
        capture.run(1, start, start + 10)
    for end, cycles in [(25, 1), (60, 3), (30, 2)]:
        capture.pmu(1, end, cycles)
    result = read(capture.write())
    assert result.tasks["aic_total_cycles"].to_list() == [None, 2, 3]
    assert result.notes[0].endswith("PMU records that end in no execution of their task: 1")
    assert "pmu" not in read(capture.folder, with_pmu=False).only.parts[0].tables


def test_a_mix_kernels_other_side_adds_up_its_blocks(capture):
    capture.contexts(capture.launch("fa", 1, type=MIX_AIC, task_type=4, blocks=1, ratio=2), "fa", 0)
    capture.run(1, 10, 90, context=0)
    mix = {"ffts": 4, "subtask": 6}
    capture.pmu(1, 80, 7000, **mix)
    for end, cycles, vector in [
        (95, 50, True),
        (70, 60, False),
        (71, 1000, True),
        (72, 3000, True),
        (73, 9, True),
    ]:
        capture.pmu(1, end, cycles, COUNTERS, vector_block=vector, type=41, **mix)
    columns = ("aicore_time(us)", "aiv_total_cycles", "aiv_time(us)", "aiv_vec_ratio")
    assert read(capture.write()).tasks[columns].row(0) == (7, 4000, 2, 0.05)


@pytest.mark.parametrize(("last_mhz", "times"), [(250, [0.5, 1, 2]), (0, [0.5, 0.5, 0.5])])
def test_times_follow_the_measured_frequency(capture, last_mhz, times):
    samples = struct.pack("<I4xQI4xQI4x", 2, 30, 500, 45, last_mhz)
    capture.slices["device_0/data/lpmFreqConv.data.0"] = samples.ljust(888, b"\0")
    for task, start in enumerate((5, 25, 45)):
        capture.kernel("mm", task, start, start + 5)
        capture.pmu(task, start + 5, 1000)
    assert read(capture.write()).tasks["aicore_time(us)"].to_list() == times
