"""JSON records differ mostly in a few numbers. With those taken out, few distinct lines are left to parse."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from fleetprof.records.columns import distinct_rows
from fleetprof.records.kinds import LATEST_TIME_NS, NO_ID

# The fields that change from one record to the next, and the most that each may be.
_VARYING = {
    "task": NO_ID,
    "address": 2**63,
    **dict.fromkeys(("start_ns", "end_ns", "time_ns"), LATEST_TIME_NS),
}
_WIDTH = 20
_ENDS_A_NUMBER = np.isin(np.arange(256), list(b",} "))


@dataclass
class Templates:
    """`text` has each distinct line once, with 0 for the numbers that were taken out."""

    text: bytes
    of_line: NDArray[np.uint32]
    # For each line, the number that was taken out, or null.
    numbers: dict[str, pl.Series]


def find_templates(text: bytes, bounds: NDArray[np.int64]) -> Templates:
    """`bounds` says where each line starts, and where the last one ends."""
    data = np.concatenate([np.frombuffer(text, "u1"), np.zeros(_WIDTH + 1, "u1")])
    lines = _lines(data, bounds)
    try:
        texts = lines.cast(pl.String)
    except pl.exceptions.ComputeError:
        return Templates(text, np.arange(len(lines), dtype="u4"), {})
    # Only in a flat object without escapes is a quoted name before a colon sure to be one of its keys.
    plain = ~(
        texts.str.contains("\\", literal=True) | texts.str.strip_prefix("{").str.contains("{", literal=True)
    )
    plain_lines, numbers = plain.to_numpy(), {}
    found = {
        name: texts.str.find(f'"{name}":', literal=True).cast(pl.Int64).fill_null(-1).to_numpy()
        for name in _VARYING
    }
    for name, offsets in found.items():
        rows = np.flatnonzero((offsets >= 0) & plain_lines)
        if len(rows):
            values, taken = _take_out(data, bounds[rows] + offsets[rows] + len(name) + 3, _VARYING[name])
            numbers[name] = pl.repeat(None, len(lines), dtype=pl.UInt64, eager=True).scatter(
                rows[taken], values[taken]
            )
    distinct, of_line = distinct_rows(_lines(data, bounds).to_frame())
    joined = distinct.to_series().to_arrow()
    return Templates(joined.buffers()[2].to_pybytes(), of_line.to_numpy(), numbers)


def _lines(data: NDArray[np.uint8], bounds: NDArray[np.int64]) -> pl.Series:
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(data)]
    return pl.Series(pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, buffers))


def _take_out(
    data: NDArray[np.uint8], starts: NDArray[np.int64], most: int
) -> tuple[NDArray[np.uint64], NDArray[np.bool]]:
    """Reads the plain whole numbers at these places and blanks them. Anything else is left to the parser."""
    starts = starts + (data[starts] == ord(" "))
    windows = sliding_window_view(data, _WIDTH, writeable=True)
    digits = windows[starts] - ord("0")
    lengths = np.argmax(digits > 9, axis=1)
    values, taken = np.zeros(len(starts), "u8"), np.zeros(len(starts), bool)
    for length in np.flatnonzero(np.bincount(lengths)[1:]) + 1:
        rows = np.flatnonzero(lengths == length)
        values[rows] = digits[rows, :length] @ 10 ** np.arange(length - 1, -1, -1, dtype="u8")
        rows = rows[
            (digits[rows, 0] > 0) & (values[rows] <= most) & _ENDS_A_NUMBER[data[starts[rows] + length]]
        ]
        windows[starts[rows], :length] = np.frombuffer(b"0".ljust(length), "u1")
        taken[rows] = True
    return values, taken
