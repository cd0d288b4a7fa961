import numpy as np
import polars as pl
import pytest

from fleetprof.records.results import conform
from tests.findings.fleets import at, found_in, stored

GIB = 2**30


def usage(floors, device=0, workload="job", sessions=0):
    floors, windows = np.asarray(floors), np.arange(len(floors))
    rows = pl.DataFrame(
        {
            "window_ns": at(windows),
            "source": device * 10**6 + sessions + 0 * windows,
            "allocated_min_bytes": floors * GIB,
            "allocated_max_bytes": (floors + 2) * GIB,
        }
    ).with_columns(
        host=pl.lit("node"),
        device=device,
        workload=pl.lit(workload),
        component=pl.lit("ledger"),
        window_seconds=60,
        end_ns="window_ns",
        capacity_bytes=64 * GIB,
    )
    return {"memory": conform("memory", rows)}


def noise(windows, size):
    return np.random.default_rng(1).normal(0, size, windows)


@pytest.mark.parametrize("sessions", [0, np.arange(15)])
def test_a_leak_comes_with_the_time_left(tmp_path, sessions):
    floors = 30 + 0.5 * np.arange(15) + noise(15, 0.05)
    (finding,) = found_in(stored(tmp_path, usage(floors, 3, sessions=sessions), usage(30 + noise(15, 0.05))))
    assert (finding.kind, finding.device, finding.state) == ("memory_leak", 3, "open")
    assert finding.evidence["seconds_left"] == pytest.approx(50 * 60, rel=0.06)


def test_a_leak_of_two_gib_in_two_days_is_found_under_noise(tmp_path):
    floors = 58 + np.arange(1200) / 1440 + noise(1200, 0.05)
    (finding,) = [each for each in found_in(stored(tmp_path, usage(floors))) if not each.withdrawn]
    assert finding.state == "open"
    assert finding.evidence["bytes_a_second"] == pytest.approx(GIB / 86400, rel=0.5)


def test_caches_steps_and_load_are_no_leaks(tmp_path):
    time = np.arange(90)
    shapes = [
        40 - 10 * np.exp(-time / 6),
        30 + time.clip(0, 5),
        30 + 5 * (time > 40),
        30 + noise(90, 1),
        30 + time % 6,
    ]
    assert found_in(stored(tmp_path, *(usage(floors, n) for n, floors in enumerate(shapes)))) == []


def test_a_cache_that_fills_steadily_is_withdrawn_once_it_is_full(tmp_path):
    (finding,) = found_in(stored(tmp_path, usage(30 + np.arange(90).clip(0, 15))))
    assert finding.state == "resolved" and finding.withdrawn


def test_a_restart_resolves_it(tmp_path):
    time = np.arange(30)
    (finding,) = found_in(stored(tmp_path, usage(30 + 0.3 * time * (time < 20), sessions=time // 20)))
    assert (finding.state, finding.resolved_ns, finding.withdrawn) == ("resolved", at(21), False)


@pytest.mark.parametrize("workload, counts", [("job", [2]), ("unassigned", [1, 1])])
def test_devices_of_one_job_that_leak_together_are_one_finding(tmp_path, workload, counts):
    leaking = (usage(30 + 0.2 * np.arange(15), device, workload) for device in range(2))
    assert [finding.device_count for finding in found_in(stored(tmp_path, *leaking))] == counts
