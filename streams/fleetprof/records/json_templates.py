"""JSON records differ mostly in a few numbers. With those taken out, few distinct lines are left to parse."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from fleetprof.records.columns import distinct_rows
from fleetprof.records.kinds import LATEST_TIME_NS, NO_ID

# The fields that change from one record to the next, and the most that each may be.
VARYING = {
    "task": NO_ID,
    "address": 2**63 - 1,
    **dict.fromkeys(("start_ns", "end_ns", "time_ns"), LATEST_TIME_NS),
}
_WIDTH = 20
_POWERS = 10 ** np.arange(_WIDTH - 2, -1, -1, dtype="u8")
_ENDS_A_NUMBER = np.isin(np.arange(256), list(b",} "))
# A field that none of these lines has is not looked for. The parser then reads it where it stands.
_SAMPLE_STEP = 61


@dataclass
class Templates:
    """`text` has each distinct line once, with 0 for the numbers that were taken out."""

    text: bytes
    of_line: NDArray[np.uint32]
    # For each line, the number that was taken out, or 0.
    numbers: dict[str, NDArray[np.int64]]


def find_templates(text: bytes, bounds: NDArray[np.int64]) -> Templates:
    """`bounds` says where each line starts, and where the last one ends."""
    try:
        lines = _slices(text, bounds).cast(pl.String)
    except pl.exceptions.ComputeError:
        return Templates(text, np.arange(len(bounds) - 1, dtype="u4"), {})
    sample, places = lines.gather_every(_SAMPLE_STEP), {}
    for name in VARYING:
        key = f'"{name}":'
        if sample.str.contains(key, literal=True).any():
            places[name] = lines.str.find(key, literal=True).fill_null(0).to_numpy()
    templates, is_nested = _without_numbers(text, bounds, places)
    # In a nested object, the key may be an inner one.
    nested = is_nested[templates.of_line]
    if nested.any() and any(numbers[nested].any() for numbers in templates.numbers.values()):
        templates, _ = _without_numbers(text, bounds, {name: at * ~nested for name, at in places.items()})
    return templates


def _without_numbers(
    text: bytes, bounds: NDArray[np.int64], places: dict[str, NDArray[np.uint32]]
) -> tuple[Templates, NDArray[np.bool]]:
    """`places` says where in each line a key stands, or 0. Also tells which templates may be nested."""
    data = np.concatenate([np.frombuffer(text, "u1"), np.zeros(_WIDTH + 1, "u1")])
    numbers = {}
    for name, offsets in places.items():
        rows = np.flatnonzero(offsets)
        keys = bounds[rows] + offsets[rows]
        numbers[name] = np.zeros(len(offsets), "i8")
        numbers[name][rows] = _take_out(data, keys, name)
    distinct, of_line = distinct_rows(_slices(data, bounds).to_frame())
    lines = distinct.to_series()
    is_nested = lines.cast(pl.String).str.strip_prefix("{").str.contains("{", literal=True).to_numpy()
    return Templates(lines.to_arrow().buffers()[2].to_pybytes(), of_line.to_numpy(), numbers), is_nested


def _slices(data: Any, edges: NDArray[np.int64]) -> pl.Series:
    buffers = [None, pa.py_buffer(edges), pa.py_buffer(data)]
    return pl.Series(pa.Array.from_buffers(pa.large_binary(), len(edges) - 1, buffers))


def _windows(data: NDArray[np.uint8], width: int) -> NDArray[np.void]:
    """The bytes from each place on, as one item, which NumPy moves far faster than a row of bytes."""
    return np.ndarray(len(data) - width + 1, f"V{width}", data, strides=(1,))


def _take_out(data: NDArray[np.uint8], keys: NDArray[np.int64], name: str) -> NDArray[np.int64]:
    """Reads the plain whole numbers after these keys and blanks them. Anything else is left, and gives 0."""
    starts = keys + len(name) + 3
    starts += data[starts] == ord(" ")
    digits = _windows(data, _WIDTH)[starts].view("u1").reshape(-1, _WIDTH) - np.uint8(ord("0"))
    lengths = np.argmax(digits > 9, axis=1)
    # After a backslash, the quote is part of a longer key.
    lengths *= (digits[:, 0] > 0) & _ENDS_A_NUMBER[data[starts + lengths]] & (data[keys - 1] != ord("\\"))
    numbers = np.zeros(len(keys), "i8")
    for length in (np.flatnonzero(np.bincount(lengths)[1:]) + 1).tolist():
        rows = np.flatnonzero(lengths == length)
        values = digits.take(rows, 0)[:, :length] @ _POWERS[-length:]
        fits = values <= VARYING[name]
        numbers[rows] = values * fits
        _windows(data, length)[starts[rows[fits]]] = np.void(b"0".ljust(length))
    return numbers
