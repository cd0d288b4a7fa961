"""The `pmu` view of real captures."""

import json
from contextlib import closing

import polars as pl
import pytest

from tests.msprof_answers import read_csv
from tests.processes import Cluster, run_cli


def view(*args, name="pmu"):
    return json.loads(run_cli("report", *args, "--view", name, "--format", "json").stdout)


def test_a_training_step_agrees_with_its_own_table(captures):
    capture = captures / "torch-qwen3-training"
    table = pl.read_csv(
        next(capture.rglob("kernel_details.csv")), null_values="N/A", infer_schema_length=None
    )
    rows = view(capture)
    ours = next(row for row in rows if row["op_type"] == "MatMulV2")
    own = table.filter(pl.col("Input Shapes").str.strip_chars('"') == ours["input_shapes"], Type="MatMulV2")
    cycles = own["aic_total_cycles"]
    assert ours["measured_count"] == own.height
    assert ours["pipe_cube"] == pytest.approx(own["aic_mac_ratio"].dot(cycles) / cycles.sum(), abs=1e-6)
    assert (ours["pipe_vector"], ours["bottleneck"]) == (None, "memory in")
    clocks = [row["profiler_clock_mhz"] for row in rows if row["profiler_clock_mhz"]]
    assert clocks == pytest.approx([1650] * len(clocks), abs=2)


def test_level_0_has_ratios_and_no_clock_and_a_310b_runs_below_its_stated_clock(captures):
    (level0,) = view(captures / "raw-910b-matmul-twice")
    assert (level0["bottleneck"], level0["clock_mhz"], level0["blocks"]) == ("scalar", None, None)
    (sole,) = view(captures / "raw-310b-lpnorm")
    assert (round(sole["clock_mhz"]), round(sole["profiler_clock_mhz"])) == (499, 1250)
    assert round(sole["pipe_scalar"], 3) == 0.695


def test_garbage_counters_stay_out_of_the_profile_and_in_the_summary(captures):
    capture = captures / "raw-910b-bad-pmu"
    (row,) = view(capture)
    assert (row["total_ns"], row["measured_count"], row["cycles_per_call"]) == (218_460, 0, None)
    assert "1 invalid PMU record (its cores counted" in run_cli("report", capture, "--view", "pmu").stdout
    (summary,) = read_csv(run_cli("report", capture, "--view", "op-summary", "--format", "csv").stdout)
    assert summary["aiv_total_cycles"] == "7613128287051"


def test_no_sound_record_is_refused(captures):
    patterns = ("raw-*", "torch-*", "sweep-*", "synthetic-*", "kernel-*", "msprof-*")
    sound = [path for each in patterns for path in captures.glob(each) if path.name != "raw-910b-bad-pmu"]
    # Some of these hold an aborted run or a cut row.
    done = run_cli("report", *sound, "--view", "completeness", "--format", "json", status=1)
    fates = [row for row in json.loads(done.stdout) if row["record"] == "pmu"]
    assert {row["outcome"] for row in fates} == {"used"}
    assert sum(row["count"] for row in fates) > 10_000


def test_ai_cpu_ops_appear_without_counters(tmp_path):
    (tmp_path / "op_summary.csv").write_text(
        "Op Name,OP Type,Task Type,Task Start Time(us),Task Duration(us)\nx,=Sort(),AI_CPU,1.5,3640\n"
    )
    (row,) = read_csv(run_cli("report", tmp_path, "--view", "pmu", "--format", "csv").stdout)
    assert (row["OP Type"], row["Bottleneck"], row["pipe_vector"]) == ("'=Sort()", "AI CPU", "N/A")


def test_kafka_gives_the_same_view_as_the_files(brokers, captures, tmp_path):
    names = ("torch-qwen3-training", "raw-910b-div-level1", "raw-310b-lpnorm", "raw-910b-bad-pmu")
    paths = [captures / name for name in names]
    with closing(Cluster(brokers, tmp_path)) as cluster:
        cluster.start_worker()
        cluster.run("collect", *paths)
        cluster.wait_until_stored()
        assert view("--store", cluster.store) == view(*paths)
