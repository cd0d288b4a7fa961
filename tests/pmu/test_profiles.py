"""From PMU records to profiles."""

import random

import polars as pl
import pytest

from fleetprof.engine.merging import merge_rows
from fleetprof.pmu.profiles import CORE_METRICS, profiles
from fleetprof.pmu.sums import fold_signatures
from fleetprof.records.frame import decode_frame, encode_frame
from fleetprof.records.results import SIGNATURE
from tests.making import Rig, Sender
from tests.pmu.measuring import PIPES, measured, profile, records


def test_ratios_are_weighted_by_cycles_and_cube_utilization_by_time():
    found = profile(
        {"aic_total_cycles": 9000, "aic_mac_ratio": 0.9, "cube_utilization(%)": 80, "duration": 1000},
        {"aic_total_cycles": 1000, "aic_mac_ratio": 0.1, "cube_utilization(%)": 40, "duration": 3000},
    )
    assert (found["pipe_cube"], found["cube_utilization_percent"]) == (0.82, 50)
    assert found["cycles_per_call"] == 5000


def test_passes_merge_and_a_missing_one_blanks_only_its_metrics():
    l2 = {
        f"aiv_{port}_cache_{end}": 0
        for port in ("write", "r0_read", "r1_read")
        for end in ("hit", "miss_allocate")
    }
    passes = [
        {"aiv_total_cycles": 1000, **PIPES, "aiv_vec_ratio": 0.5},
        {"aiv_total_cycles": 1000, **PIPES, "aiv_vec_ratio": None},
        {"aiv_total_cycles": 4000, "aiv_main_mem_read_bw(GB/s)": 12.5},
        {"aiv_total_cycles": 2000, **l2, "aiv_r0_read_cache_hit": 900, "aiv_r0_read_cache_miss_allocate": 80},
        {"aiv_total_cycles": 2000, **l2, "aiv_r1_read_cache_miss_allocate": 20},
    ]
    whole, part = profile(*passes), profile(*passes[2:])
    assert (whole["pipe_vector"], whole["bottleneck"]) == (0.5, "vector")
    assert (part["pipe_vector"], part["bottleneck"]) == (None, None)
    for found in (whole, part):
        assert (found["main_mem_read_bw"], found["main_mem_write_bw"], found["pipe_cube"]) == (
            12.5,
            None,
            None,
        )
        assert (found["l2_hit_percent"], found["aiv_read_hit_rate"]) == (90, 90)
        assert "aiv_write_hit_rate" not in found


def test_raw_counters_give_the_metrics_of_their_formulas():
    cube = {"aic_0x416": 300, "aic_0x417": 200, "aic_0x9": 100, "aic_0xC": 700, "aic_0x54": 50, "aic_0x55": 5}
    traffic = {"aic_total_cycles": 1000, "aic_0x12": 2**13}
    found = profile({"aic_total_cycles": 1000, **cube}, traffic | {"aic_frequency(MHz)": 1024})
    assert (found["pipe_cube"], found["aic_icache_miss_rate"], found["bottleneck"]) == (0.5, 0.1, "memory in")
    assert found["main_mem_read_bw"] == pytest.approx(2**13 * 8 / (1000 / 1024e6) / 2**30, abs=0.001)
    assert profile(traffic)["main_mem_read_bw"] is None
    events = ("0x12c", "0x49", "0x4a", "0x9", "0x302", "0xc", "0xd", "0x303")
    sole = profile({"total_cycles": 1000, **dict.fromkeys(events, 100)})
    assert (sole["pipe_cube"], sole["bottleneck"], "core_mac_fp16_ratio" in sole) == (0.2, "cube", False)


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({"aiv_vec_ratio": 0.8}, "vector"),
        ({"aiv_scalar_ratio": 0.8}, "scalar"),
        ({"aiv_mte2_ratio": 0.8}, "memory in"),
        ({"aiv_mte3_ratio": 0.8}, "memory out"),
        ({"aic_total_cycles": 5000, "aic_mac_ratio": 0.8}, "cube"),
        ({"aic_total_cycles": 50, "aic_mac_ratio": 0.8, "aiv_vec_ratio": 0.3}, "vector"),
        ({"aiv_vec_ratio": 0.8, "about": {"block_num": 4}}, "too few blocks"),
        ({"aiv_vec_ratio": 0.8, "about": {"block_num": 4}, "duration": 3000}, "vector"),
        ({"aiv_vec_ratio": 0.8, "about": {"block_num": 40}}, "vector"),
    ],
)
def test_bottlenecks(change, verdict):
    assert profile({"aiv_total_cycles": 10_000, **PIPES, **change})["bottleneck"] == verdict


@pytest.mark.parametrize(
    ("blocks", "waves", "clocks"), [(8, 1, (1440, 1800)), (48, 1, (1440, 1800)), (48, 2, None), (0, 1, None)]
)
def test_the_clock_is_known_only_where_each_block_had_a_core(blocks, waves, clocks):
    cycles = 80 * 1800 * (blocks or 8) / waves
    found = profile({"aiv_total_cycles": cycles, "aiv_time(us)": 80, "about": {"block_num": blocks}})
    assert (found["clock_mhz"], found["profiler_clock_mhz"]) == (clocks or (None, None))


@pytest.mark.parametrize(
    ("change", "outcome"),
    [
        ({"aiv_total_cycles": 7e12}, "invalid"),
        ({"aiv_total_cycles": -5}, "invalid"),
        ({"aiv_time(us)": 1e6}, "invalid"),
        ({"aiv_vec_ratio": 40}, "invalid"),
        ({"aiv_vec_ratio": 1e308}, "invalid"),
        ({"aiv_0x4b": 10**6}, "invalid"),
        ({"warm_up": 1}, "skipped"),
    ],
)
def test_what_is_left_out_is_counted_and_its_task_still_counts(change, outcome):
    sound = {"aiv_total_cycles": 1000, "aiv_time(us)": 1, "aiv_vec_ratio": 0.25, "aiv_0x4b": 1, "warm_up": 0}
    rig = measured(sound, sound | {"aiv_vec_ratio": 0.9} | change)
    assert (rig.counted("pmu", "used"), rig.counted("pmu", outcome), rig.counts()) == (1, 1, {"Add": 2})
    assert profiles(rig.rows("pmu").lazy(), []).select("count", "pipe_vector").row(0) == (1, 0.25)


def random_calls(count):
    rng = random.Random(5)
    return [
        {
            "about": {"op_type": rng.choice("ABC"), "block_num": rng.choice([0, 8, 40])},
            "duration": rng.randrange(5000, 90_000),
            "aiv_total_cycles": rng.randrange(10**5),
            **{
                name: rng.choice([rng.random(), None]) for name in rng.sample(sorted(PIPES), rng.randrange(5))
            },
            f"unknown_{rng.randrange(40)}": 1,
        }
        for _ in range(count)
    ]


def test_neither_batching_nor_restarts_nor_compaction_change_a_profile():
    calls = random_calls(300)
    made, rig, sender = records(calls), Rig(), Sender(pmu=True)
    for start in range(0, len(made), 70):
        rig.feed([decode_frame(encode_frame(frame)) for frame in sender.frames(*made[start : start + 70])])
        rig.restart()
    at_once, pieces = measured(*calls).rows("pmu"), rig.rows("pmu")
    assert at_once.height == 3 < pieces.height
    assert merge_rows("pmu", pieces.lazy()).sort("op_type").equals(at_once.sort("op_type"))
    found = profiles(pieces.lazy(), ["op_type"]).filter(op_type="A")
    own = [c for c in calls if c["about"]["op_type"] == "A" and c.get("aiv_vec_ratio") is not None]
    busy = sum(c["aiv_vec_ratio"] * c["aiv_total_cycles"] for c in own)
    assert found["pipe_vector"].item() == pytest.approx(
        busy / sum(c["aiv_total_cycles"] for c in own), abs=1e-5
    )
    assert {*at_once["metric_names"].explode()} <= {*CORE_METRICS, "blocks", "clock_mhz", "cycles_per_call"}


def test_a_record_with_no_known_metric_is_counted():
    rig = measured({"temperature": 3})
    assert (rig.counted("pmu", "skipped"), rig.rows("pmu").height) == (1, 0)


def test_signatures_past_the_cap_fold_into_their_op_type():
    calls = [
        {"aiv_total_cycles": n * 10, **PIPES, "duration": 1000 + n, "about": {"input_shapes": str(n)}}
        for n in range(1, 30)
    ]
    rows = measured(*calls).rows("pmu")
    folded = fold_signatures(rows, ["source", "window_ns", *SIGNATURE], most=2)
    assert {*folded["input_shapes"]} == {"28", "29", None}
    assert profiles(folded.lazy(), ["op_type"]).equals(profiles(rows.lazy(), ["op_type"]))
    assert folded.select(pl.sum("count")).item() == 29
