"""The output of `msprof op`."""

import json
import shutil

import polars as pl
import pytest
from click.testing import CliRunner

from fleetprof.cli.main import main
from tests.msprof_answers import read_csv


@pytest.fixture
def rounds(captures):
    return captures / "opprof-nine-rounds"


def run_cli(*words, status=0):
    done = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == status, done.stderr
    return done


def view(*paths, name="pmu", status=0):
    return json.loads(run_cli("report", *paths, "--view", name, "--format", "json", status=status).stdout)


def test_each_round_is_a_session_and_counts_once(rounds, tmp_path):
    copy = shutil.copytree(rounds / "round_003", tmp_path / "OPPROF_20260101120000_ABCD")
    assert len(view(rounds, copy, name="sessions")) == 9
    rows = read_csv(run_cli("report", rounds, copy, "--format", "csv").stdout)
    stated = pl.concat(pl.read_csv(path, columns=[2]) for path in rounds.glob("*/OpBasicInfo.csv"))
    assert sum(int(row["Count"]) for row in rows) == 9
    assert sum(float(row["Total Time(us)"]) for row in rows) == pytest.approx(stated.sum().item(), abs=0.01)


def test_cores_are_weighted_by_their_cycles(rounds):
    (vector,), (mix,) = view(rounds / "round_001"), view(rounds / "round_007")
    cores = pl.read_csv(rounds / "round_001/PipeUtilization.csv", null_values="NA")
    cycles = cores["aiv_total_cycles"]
    assert vector["pipe_vector"] == pytest.approx(cores["aiv_vec_ratio"].dot(cycles) / cycles.sum(), abs=1e-6)
    assert (vector["cycles_per_call"], vector["pipe_cube"], vector["bottleneck"]) == (
        cycles.sum(),
        None,
        "vector",
    )
    assert (round(vector["profiler_clock_mhz"]), round(vector["l2_hit_percent"])) == (1800, 98)
    assert (mix["task_type"], mix["bottleneck"], round(mix["profiler_clock_mhz"])) == (
        "MIX_AIC",
        "scalar",
        1800,
    )


@pytest.mark.parametrize("above", ["", "device5"])
def test_launches_in_folders_of_their_own_stay_apart(rounds, tmp_path, above):
    for launch in range(2):
        folder = tmp_path / "OPPROF_20260101120000_ABCD" / above / "attention" / str(launch)
        folder.mkdir(parents=True)
        for number, path in enumerate((rounds / "round_001").iterdir()):
            shutil.copyfile(path, folder / f"{path.stem}_2026010112000000{number}.csv")
    assert len(view(tmp_path, name="sessions")) == 2
    assert sum(row["measured_count"] for row in view(tmp_path)) == 2


def test_a_damaged_table_is_named_and_blanks_only_its_metrics(rounds, tmp_path):
    for path in (rounds / "round_001").iterdir():
        shutil.copyfile(path, tmp_path / path.name)
    (tmp_path / "L2Cache.csv").write_text("")
    done = run_cli("report", tmp_path, "--view", "pmu", "--format", "json", status=1)
    (row,) = json.loads(done.stdout)
    assert "L2Cache.csv: the file is empty" in done.stderr
    assert (row["l2_hit_percent"], row["bottleneck"]) == (None, "vector")


def test_a_310p_has_one_kind_of_core_and_a_bad_duration_names_its_line(tmp_path):
    header = "Op Name,Op Type,Task Duration(us),Block Dim,Device Id,Pid,\n"
    (tmp_path / "OpBasicInfo.csv").write_text(header + "add,AiCore,50.5,8,2,77,\n")
    (tmp_path / "PipeUtilization.csv").write_text(
        "aic_time(us),aic_total_cycles,aic_vec_ratio,aic_scalar_ratio,aic_mte2_ratio,\n50,400000,0.2,0.1,0.7,\n"
    )
    (tmp_path / "L2Cache.csv").write_text("aic_total_cycles,aic_l2_cache_hit_rate(%),\n400000,75,\n")
    (row,) = view(tmp_path)
    assert (row["device"], row["main_core"], row["bottleneck"], row["l2_hit_percent"]) == (
        2,
        "core",
        "memory in",
        75,
    )
    (tmp_path / "OpBasicInfo.csv").write_text(header + "add,AiCore,NA,8,2,77,\n")
    assert (
        "OpBasicInfo.csv, line 2: `Task Duration(us)` must be" in run_cli("report", tmp_path, status=1).stderr
    )
