import numpy as np
import polars as pl
import pytest

from fleetprof.records.columns import Records
from fleetprof.records.frame import Frame, decode_frame, encode_frame
from fleetprof.records.packed_values import pack_values, unpack_values
from tests.making import SOURCE, T0


def records_of(values):
    return Records.of(
        pmu=pl.DataFrame({"values": values}).with_columns(stream=1, task=1, end_ns=T0, metrics=pl.lit("a"))
    )


def test_every_bit_comes_back_from_fewer_bytes():
    rng = np.random.default_rng(3)
    odd = np.resize([-0.0, np.nan, np.inf, -1.5, 2.0**32, 1e308], 100)
    usual = [rng.random(100).round(3), (rng.random(100) * 1e6).round(3), rng.integers(2**32, size=100)]
    values = np.array([*usual, np.resize([0.0, -0.0], 100), rng.random(100), odd]).T
    records = records_of(values.tolist())
    assert len(pack_values(records.tables["pmu"])[1]) == 2 + 6 + 100 * (2 + 4 + 4 + 3 * 8)
    frame = decode_frame(encode_frame(Frame(SOURCE, "pmu", records)))
    assert frame.records.tables["pmu"]["values"].flatten().to_numpy().tobytes() == values.tobytes()
    assert frame.inflated_bytes > values.nbytes


@pytest.mark.parametrize("odd", [[1.0, None], [1.0], []])
def test_rows_with_gaps_or_other_lengths_travel_as_they_are(odd):
    values = [[1.0, 2.0]] * 99 + [odd]
    frame = decode_frame(encode_frame(Frame(SOURCE, "pmu", records_of(values))))
    assert frame.records.tables["pmu"]["values"].to_pylist() == values


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b[:-1],
        lambda b: b + b"0",
        lambda b: b[:2] + b"\x09" + b[3:],
        lambda b: b"\xff\xff" + b[2:],
        lambda _: b"",
    ],
)
def test_bytes_that_do_not_fit_are_refused(damage):
    table, packed = pack_values(records_of([[1.0, 2.0]] * 100).tables["pmu"])
    with pytest.raises(ValueError, match="do not fit"):
        unpack_values(table, memoryview(damage(packed)))
