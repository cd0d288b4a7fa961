import numpy as np
import polars as pl
import pytest

from tests.findings.fleets import History, at, found_in, stored


@pytest.fixture
def judge(tmp_path):
    return lambda history: found_in(stored(tmp_path, history.results()))


def named(findings):
    return sorted((finding.kind, finding.host, finding.device) for finding in findings)


@pytest.mark.parametrize("devices, start", [(8, 15), (8, 0), (3, 15), (2, 15)])
def test_a_slow_device_is_named_alone(judge, devices, start):
    history = History(devices=devices)
    history.factor[start:, 1] *= 1.1
    (finding,) = judge(history)
    assert (finding.kind, finding.device, finding.onset_ns) == ("straggler", 1, at(start))
    assert finding.evidence["cause"] == "device" and finding.change == pytest.approx(0.1, abs=0.03)


def test_ranks_that_wait_for_it_are_not_blamed(judge):
    history = History(devices=2)
    history.job.median_ns *= 0.6 * 60e9 / (history.job.median_ns * history.job.calls).sum()
    history.factor[10:, 1] *= 1.3
    history.busy[:], history.busy[10:, 1] = 0.65, 0.85
    assert named(judge(history)) == [("straggler", "node-0", 1)]


def test_pipeline_stages_are_compared_within_themselves(judge):
    history = History()
    history.calls[:, :4, 1:6] = history.calls[:, 4:, 6:] = 0
    history.factor[:, 4:, 0] *= 1.3
    history.busy[:, :4] = 0.5
    history.factor[12:, 6] *= 1.12
    assert named(judge(history)) == [("straggler", "node-0", 6)]


def test_a_slow_host_is_told_from_a_lighter_load(judge):
    history = History()
    history.busy[10:, 2:4] = 0.55
    history.calls[:, 3] *= 0.6
    (finding,) = judge(history)
    assert (finding.device, finding.evidence["cause"]) == (2, "host")
    assert finding.change == pytest.approx(0.25, abs=0.01)


def test_all_devices_of_a_host_are_one_finding(judge):
    history = History(devices=12)
    history.devices_per_host = 4
    history.factor[10:, 4:8] *= 1.15
    (finding,) = judge(history)
    assert (finding.kind, finding.host, finding.device, finding.device_count) == (
        "straggler",
        "node-1",
        None,
        4,
    )


def test_a_lone_device_on_another_release_is_blamed_on_the_release(judge):
    history = History()
    history.labels[0] = {"driver_version": "24"}
    history.restart(10, devices=5, driver_version="25")
    history.factor[10:, 5] *= 1.15
    (finding,) = judge(history)
    assert finding.evidence["cause"] == "release"
    assert "Its driver_version is 25, and theirs is 24." in finding.summary


def test_devices_sampled_in_turn_are_compared(judge):
    history = History(windows=40, devices=4)
    history.sample()
    history.calls *= (np.arange(40)[:, None] % 4 == np.arange(4))[..., None]
    history.factor[:, 2] *= 1.15
    assert named(judge(history)) == [("straggler", "node-0", 2)]


@pytest.mark.parametrize("skew", [-6, 6])
def test_a_skewed_clock_makes_no_straggler_and_no_silence(judge, skew):
    history = History(windows=40)
    history.state, history.devices_per_host = "open", 2
    history.skew_windows[:2] = skew
    history.factor[20:] *= 1.15
    assert [finding.kind for finding in judge(history) if not finding.withdrawn] == ["regression"]


@pytest.mark.parametrize("state, found", [("open", [("silent", "node-0", 3)]), ("ended", [])])
def test_a_rank_is_silent_unless_its_session_has_ended(judge, state, found):
    history = History()
    history.state = state
    history.calls[15:, 3] = 0
    assert named(judge(history)) == found


def test_a_job_that_was_killed_and_moved_leaves_nobody_silent(judge):
    history = History()
    history.state = "silent"
    history.calls[12:, :4] = history.calls[:12, 4:] = 0
    assert judge(history) == []


def test_a_collective_that_runs_as_a_kernel_is_waiting_too(judge):
    history = History()
    history.job.signatures[2, "op_type"] = "MatmulAllReduce"
    history.factor[12:, 1] *= 1.12
    history.factor[12:, np.arange(8) != 1, 2] *= 3
    assert named(judge(history)) == [("straggler", "node-0", 1)]


@pytest.mark.parametrize("seconds, found", [(30, [("straggler", "node-0", 5)]), (59, [])])
def test_longer_bursts_of_the_same_work_are_a_slow_host_unless_they_straddle_windows(
    tmp_path, seconds, found
):
    history = History()
    history.busy[:] = 0.25
    rows = history.results()
    span_ns = pl.when(device=5).then(pl.lit(seconds * 10**9)).otherwise(pl.lit(20 * 10**9))
    rows["busy"] = rows["busy"].with_columns(end_ns=pl.col("start_ns") + span_ns)
    assert named(found_in(stored(tmp_path, rows))) == found
