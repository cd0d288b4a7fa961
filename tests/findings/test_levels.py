import numpy as np
import polars as pl
import pytest

from fleetprof.engine.durations import Durations
from fleetprof.findings.levels import levels


def rows_of(durations, parts):
    sums, zeros = Durations(), np.zeros(len(durations), "i8")
    sums.add(parts.astype("i4"), zeros.astype("i4"), zeros, durations)
    return sums.drain(pl.DataFrame({"op_type": ["Add"]}))


@pytest.mark.parametrize("calls", [1, 2, 7, 50, 4000])
def test_the_level_is_the_trimmed_mean_however_the_calls_are_cut_into_rows(calls):
    random = np.random.default_rng(calls)
    durations = (1e5 * (1 + random.pareto(3, calls))).astype("i8")
    found = []
    for parts in (1, 5):
        rows = rows_of(durations, random.integers(parts, size=calls))
        found.append(levels(rows, np.zeros(rows.height, "i8"), np.array([False])).to_frame())
    cut = int(calls * 0.2 + 0.4)
    assert found[0].equals(found[1])
    assert found[0]["level"][0] == pytest.approx(
        np.log(np.sort(durations))[cut : calls - cut].mean(), abs=0.01
    )


def test_the_error_is_how_much_levels_vary():
    durations = np.random.default_rng(0).lognormal(12, 0.2, 40_000).astype("i8")
    rows = rows_of(durations, np.arange(40_000) // 40)
    found = levels(rows, np.arange(1000), np.zeros(1000, bool))
    assert found["error"].mean() == pytest.approx(found["level"].std(), rel=0.12)
