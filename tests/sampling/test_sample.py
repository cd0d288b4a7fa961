"""`fleetprof sample`, against a stand-in job."""

import json
import logging
import signal
import subprocess
import sys
from collections import Counter

import pytest
from click.testing import CliRunner

from fleetprof.cli.main import main
from fleetprof.sampling import files
from fleetprof.sampling.passes import ROTATED_GROUPS
from fleetprof.sampling.rotation import next_slot_ms
from tests.sampling.stand_ins import DynamicJob, wait_until


@pytest.fixture
def config(tmp_path):
    return tmp_path / "config"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "windows"


@pytest.fixture
def fleetprof(monkeypatch):
    # The command sets up logging for a process of its own.
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(files, "MIN_FREE_BYTES", 0)
    return lambda *words: CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def sample(fleetprof, config, output):
    usual = [
        "--config-dir",
        config,
        "--output",
        output,
        "--interval",
        "1ms",
        "--timeout",
        "20s",
        "--count",
        1,
    ]
    return lambda *words: fleetprof("sample", *usual, *words)


def test_a_raw_window_is_asked_for_and_then_reported(sample, fleetprof, captures, config, output):
    (raw,) = captures.glob("raw-910b-add/PROF_*")
    with DynamicJob(config, raw=raw) as job:
        assert sample("--workload", "qwen3", "--job-id", "run-7", "--steps", 3).exit_code == 0
    (request,) = job.requests
    assert (request["analyse"], request["active"]) == (False, 3)
    assert request["experimental_config"] == {"profiler_level": "Level1", "aic_metrics": "PipeUtilization"}
    assert json.loads((config / "profiler_config.before-fleetprof").read_text())["prof_dir"] == "./"

    (session,) = json.loads(fleetprof("report", output, "--view", "sessions", "--format", "json").stdout)
    assert (session["workload"], session["labels"]["job_id"]) == ("qwen3", "run-7")
    reports = [fleetprof("report", path, "--view", "op-summary", "--format", "csv") for path in (output, raw)]
    assert (reports[0].exit_code, reports[0].stdout) == (0, reports[1].stdout)
    assert "aiv_vec_ratio" in reports[0].stdout


def test_groups_rotate_across_restarts(sample, config):
    with DynamicJob(config) as job:
        for count in (3, 5):
            assert sample("--count", count).exit_code == 0
        sample("--count", 3, "--metrics", "l2cache", "--events", "0x416,9", "--events", "64")
        (config / "fleetprof_sampler.json").write_text("[")
        assert "starts over" in sample().stderr
    assert job.groups[:8] == [*ROTATED_GROUPS, "PipeUtilization"]
    assert job.groups[8:] == ["ResourceConflictRatio", "L2Cache", "PipeUtilization", "PipeUtilization"]


def test_only_the_groups_that_hold_the_wanted_metrics_are_asked_for(sample, config):
    with DynamicJob(config) as job:
        assert (
            sample("--count", 3, "--metrics", "aiv_vec_ratio,main_mem_read_bw(GB/s),mte2_ratio").exit_code
            == 0
        )
    assert job.groups == ["PipeUtilization", "Memory", "PipeUtilization"]


def test_slots_are_stable_and_spread_over_the_interval():
    interval, now = 600_000, 1_800_000_000_000
    slots = [next_slot_ms(f"npu-{number}", interval, now) for number in range(1000)]
    tenths = Counter((slot - now - 1) * 10 // interval for slot in slots)
    assert (sorted(tenths), min(tenths.values()) > 60) == (list(range(10)), True)
    assert next_slot_ms("npu-0", interval, slots[0]) == slots[0] + interval
    code = (
        f"from fleetprof.sampling.rotation import *; print(next_slot_ms('npu-0', {interval}, {slots[0] - 1}))"
    )
    assert int(subprocess.check_output([sys.executable, "-c", code])) == slots[0]


def test_a_silent_job_is_reported_and_the_request_withdrawn(sample, config, output):
    job = DynamicJob(config)
    result = sample("--timeout", "1ms", "--count", 2)
    assert (result.exit_code, result.stderr.count("did not answer")) == (1, 2)
    job.step()
    assert (job.requests, list(output.iterdir())) == ([], [])
    with job:
        sample()
    assert job.groups == ["PipeUtilization"]


def test_a_window_that_never_ends_is_reported(sample, config):
    with DynamicJob(config, ended=False):
        result = sample("--timeout", "1s")
    assert result.exit_code == 1
    assert "_ascend_pt: the window began, and did not end" in result.stderr


def test_devices_become_ranks(sample, config):
    with DynamicJob(config, rank=10) as job:
        assert sample("--device", 0, "--device", 2, "--first-rank", 8, "--job-id", "j" * 512).exit_code == 0
    assert job.requests[0]["rank_list"] == [8, 10]


def test_nothing_is_asked_for_without_room(sample, config, output, monkeypatch):
    output.mkdir()
    with (output / "uncollected").open("wb") as file:
        file.truncate(200 * 2**20)
    with DynamicJob(config) as job:
        assert "holds 200 MB" in sample("--storage-limit", "200MB").stderr
        assert sample("--storage-limit", "201MB").exit_code == 0
        monkeypatch.setattr(files, "MIN_FREE_BYTES", 2**62)
        assert "MB free" in sample().stderr
    assert len(job.requests) == 1


def test_a_period_ends_the_wait_for_a_slot(sample, config):
    with DynamicJob(config) as job:
        assert sample("--interval", "15d", "--period", "1s", "--count", 9, "--now").exit_code == 0
    assert len(job.requests) == 1


def test_a_start_that_fails_says_why_and_frees_the_folder(sample, config, tmp_path):
    (tmp_path / "file").touch()
    result = sample("--output", tmp_path / "file/windows")
    assert (result.exit_code, "Not a directory" in result.stderr) == (1, True)
    with DynamicJob(config):
        assert sample().exit_code == 0


def test_sigterm_withdraws_the_request_and_a_second_sampler_is_refused(sample, config, output):
    job = DynamicJob(config)
    words = ["sample", "--config-dir", config, "--output", output, "--now"]
    with subprocess.Popen([sys.executable, "-m", "fleetprof", *words]) as process:
        try:
            wait_until(lambda: json.loads(job.config.read_text())["start_step"] == -1)
            standing = job.config.read_text()
            assert "another sampler" in sample().stderr
            assert job.config.read_text() == standing
        finally:
            process.send_signal(signal.SIGTERM)
    job.step()
    assert (process.returncode, job.requests, list(output.iterdir())) == (0, [], [])


@pytest.mark.parametrize(
    ("flag", "value", "rule"),
    [
        ("--events", "0x1,0x2,0x3,0x4,0x5,0x6,0x7,0x8,0x9", "at most 8 events"),
        ("--events", "0x0", "from 0x1 to 0x7fffffff"),
        ("--events", "0x80000000", "from 0x1 to 0x7fffffff"),
        ("--events", "0xg", "hexadecimal"),
        ("--events", "0x8,0x500", "no one group"),
        ("--metrics", "Pipe", "one of PipeUtilization"),
        ("--interval", "0ms", "from 1 to 1,296,000,000 ms"),
        ("--interval", "1296000001ms", "from 1 to 1,296,000,000 ms"),
        ("--interval", "10", "with a unit"),
        ("--period", "2592001s", "from 1 to 2,592,000 s"),
        ("--period", "1500ms", "a whole number"),
        ("--device", "64", "from 0 to 63"),
        ("--device", "-1", "from 0 to 63"),
        ("--job-id", "a_b", "letters, digits or `-`"),
        ("--job-id", "", "1 to 512"),
        ("--job-id", "j" * 513, "1 to 512"),
        ("--storage-limit", "199MB", "from 200 to 4,294,967,295 MB"),
        ("--storage-limit", "200", "suffix MB"),
    ],
    ids=lambda value: value[:16],
)
def test_a_wrong_value_starts_nothing(sample, tmp_path, flag, value, rule):
    result = sample(flag, value)
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert all(part in result.stderr for part in (flag, value[:50], rule))
