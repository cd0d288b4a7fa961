import numpy as np
import polars as pl
import pytest

from tests.findings.fleets import History, at, found_in, small_job, stored


@pytest.fixture
def judge(tmp_path):
    return lambda *histories: found_in(stored(tmp_path, *(history.results() for history in histories)))


def shapeless(history):
    history.job.signatures = history.job.signatures.with_columns(input_shapes=pl.lit(None, pl.String))
    return history


@pytest.mark.parametrize("sampled", [False, True])
def test_five_percent_is_found_in_four_windows_after_ten(judge, sampled):
    history = History(windows=14)
    history.factor[10:, :, 4] *= 1.05
    if sampled:
        history.sample()
    (finding,) = judge(history)
    assert (finding.kind, finding.op_type, finding.input_shapes) == ("regression", "Op1", "128,64")
    assert (finding.onset_ns, finding.opened_ns, finding.state) == (at(10), at(14), "open")
    assert finding.change == pytest.approx(0.05, abs=0.012)
    assert finding.evidence["strength"] == "strong"


def test_an_upgrade_is_one_finding_with_its_labels_and_its_cost(judge):
    history = History()
    history.labels[0] = {"cann_version": "8.3", "team": "a"}
    history.restart(16, cann_version="9.0")
    history.factor[16:, :, 3:6] *= 1.2
    (finding,) = judge(history)
    assert {each["op_type"] for each in finding.signatures} == {"Op1"} and finding.signature_count == 3
    assert finding.evidence["labels_changed"] == {"cann_version": {"before": "8.3", "after": "9.0"}}
    assert "when cann_version went from 8.3 to 9.0, on 8 of 8 devices" in finding.summary
    a_window = 8 * 30 * 0.2 * (history.job.median_ns * history.job.pool.mean(1))[3:6].sum()
    assert finding.lost_ns == pytest.approx(10 * a_window, rel=0.15)


def test_separate_causes_are_separate_and_ranked_by_time_lost(judge):
    history = History(windows=40)
    history.factor[12:, :, 0] *= 1.1
    history.factor[25:, :, 5] *= 1.3
    assert [(each.op_type, each.onset_ns) for each in judge(history)] == [("Op1", at(25)), ("Op0", at(12))]


def test_a_canary_release_is_a_regression_and_its_devices_no_stragglers(judge):
    history = History()
    history.restart(16, devices=slice(2), image="new")
    history.factor[16:, :2] *= 1.15
    (finding,) = judge(history)
    assert (finding.kind, finding.device_count, finding.devices_compared) == ("regression", 2, 8)
    assert finding.change == pytest.approx(0.15, abs=0.04)


def test_it_stays_open_through_restarts_until_it_is_fixed(judge):
    history = History(windows=150, devices=4)
    history.factor[20:140, :, 2] *= 1.12
    for window in range(40, 140, 25):
        history.restart(window)
    (finding,) = judge(history)
    assert (finding.state, finding.resolved_ns, finding.withdrawn) == ("resolved", at(143), False)
    assert finding.change == pytest.approx(0.12, abs=0.03)


def test_a_slow_drift_is_not_absorbed(judge):
    history = History(windows=200, devices=4)
    history.factor[:, :, 2] *= np.linspace(1, 1.1, 200)[:, None]
    (finding,) = judge(history)
    assert finding.state == "open" and finding.evidence["gradual"] and finding.change > 0.08


def test_losing_a_speedup_is_a_regression(judge):
    history = History(windows=60, devices=4)
    history.restart(22, version="2")
    history.factor[22:50, :, 2] *= 0.8
    history.restart(50, version="3")
    assert [finding.onset_ns for finding in judge(history)] == [at(50)]


def test_what_is_no_regression(judge):
    names = (
        "mix",
        "load",
        "warm-up",
        "spike",
        "restarts",
        "devices",
        "faster",
        "shapeless mix",
        "unassigned",
    )
    histories = {name: History(windows=36, seed=n, workload=name) for n, name in enumerate(names)}
    histories["mix"].calls[15:, :, 2::3] *= 5
    histories["load"].calls[15:] /= 4
    histories["warm-up"].restart(20)
    for start in (0, 20):
        histories["warm-up"].factor[start : start + 6] *= (1 + 0.6 ** np.arange(6))[:, None, None]
    histories["spike"].factor[15:18] *= 1.8
    histories["restarts"].job.run_noise = np.full(12, 0.015)
    for window in (12, 20, 28):
        histories["restarts"].restart(window)
    histories["devices"].calls[:15, 4:] = histories["devices"].calls[25:, :2] = 0
    histories["faster"].factor[15:, :, 1] *= 0.7
    shapeless(histories["shapeless mix"]).calls[15:, :, 2::3] *= 2.5
    histories["unassigned"].factor[15:, :, 1] *= 2
    assert [finding.summary for finding in judge(*histories.values())] == []


def test_slower_devices_that_join_are_no_regression(judge):
    history = History()
    history.calls[:15, 2:] = 0
    history.factor[:, 2:] *= 1.12
    assert "regression" not in {finding.kind for finding in judge(history)}


def test_without_shapes_the_evidence_is_weaker(judge):
    history = shapeless(History())
    history.factor[16:, :, 3:6] *= 1.15
    (finding,) = judge(history)
    assert (finding.op_type, finding.input_shapes, finding.evidence["strength"]) == ("Op1", None, "weak")
    assert "evidence is weaker" in finding.summary


def test_one_device_with_one_signature(judge):
    history = History(devices=1, job=small_job(signatures=1, calls=60))
    history.factor[18:] *= 1.25
    assert [finding.kind for finding in judge(history)] == ["regression"]


def test_a_fallback_is_one_finding_and_an_op_born_on_the_cpu_is_none(judge):
    history = History()
    history.on_cpu[:, :, 0] = history.on_cpu[12:20, :, 4] = True
    history.factor[12:20, :, 4] *= 9
    (finding,) = judge(history)
    assert (finding.kind, finding.op_type, finding.state) == ("fallback", "Op1", "resolved")
    assert finding.change == pytest.approx(8, rel=0.05)
    assert finding.evidence["task_type"] == {"before": "AI_CORE", "after": "AI_CPU"}
