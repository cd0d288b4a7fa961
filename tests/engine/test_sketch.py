import numpy as np
import polars as pl
import pytest

from fleetprof.engine.durations import Durations
from fleetprof.engine.sketch import with_quantiles
from fleetprof.records.kinds import LONGEST_SPAN_NS


@pytest.mark.parametrize("spread", [0.01, 1, 8])
def test_quantiles_are_within_one_percent_from_nanoseconds_to_a_day(spread):
    rng, durations = np.random.default_rng(1), Durations()
    values = np.minimum(rng.lognormal(12, spread, 100_000), LONGEST_SPAN_NS).astype("i8")
    for part in np.array_split(values, 40):
        zeros = np.zeros(len(part), "i4")
        durations.add(zeros, zeros, zeros.astype("i8"), part)
    fractions = {f"q{n}": n / 100 for n in range(1, 101)}
    row = with_quantiles(durations.drain(pl.DataFrame({"op_type": ["A"]})), **fractions).row(0, named=True)
    for name, fraction in fractions.items():
        assert row[name] == pytest.approx(np.sort(values)[round(fraction * len(values)) - 1], rel=0.01)
