"""A smaller wire form of PMU records' `values`, which gives back every bit.

The layout: the number of columns in two bytes, a byte for each column's form, then the columns. Most of
msprof's figures are whole thousandths, which take two or four bytes in place of eight.
"""

import numpy as np
import pyarrow as pa

from fleetprof.records.kinds import MAX_METRICS

# The type that is sent, and what it is divided by. The last form holds any number.
_FORMS = [(np.dtype(name), scale) for name in ("<u2", "<u4") for scale in (1.0, 1000.0)] + [
    (np.dtype("<f8"), 1.0)
]
# Fewer are not worth a step for each column.
_FEWEST_ROWS = 64


def pack_values(table: pa.RecordBatch) -> tuple[pa.RecordBatch, bytes] | None:
    """The table with empty `values`, and those packed. None unless they are many, of one length and whole."""
    values, rows = table["values"], table.num_rows
    if rows < _FEWEST_ROWS or values.null_count:
        return None
    lengths, items = values.value_lengths().to_numpy(), values.flatten()
    if items.null_count or not 0 < lengths.min() == lengths.max() <= MAX_METRICS:
        return None
    forms, columns = zip(*map(_narrowest, items.to_numpy().reshape(rows, -1).T.copy()), strict=True)
    return _with_values(table, np.empty((rows, 0))), b"".join(
        [len(forms).to_bytes(2, "little"), bytes(forms), *columns]
    )


def _narrowest(column: np.ndarray) -> tuple[int, bytes]:
    with np.errstate(all="ignore"):
        for form, how in enumerate(_FORMS[:-1]):
            # The first few rule out most forms.
            if _exactly(column[:_FEWEST_ROWS], *how) and (sent := _exactly(column, *how)):
                return form, sent
    return len(_FORMS) - 1, column.tobytes()


def _exactly(values: np.ndarray, dtype: np.dtype, scale: float) -> bytes | None:
    sent = np.rint(values * scale).astype(dtype)
    # By their bits, so that -0.0 and NaN stay what they are.
    return sent.tobytes() if np.array_equal((sent / scale).view("u8"), values.view("u8")) else None


def unpack_values(table: pa.RecordBatch, packed: memoryview) -> pa.RecordBatch:
    """Raises ValueError unless the bytes fit the table. The values take at most four times as many."""
    rows, width = table.num_rows, int.from_bytes(packed[:2], "little")
    forms = [_FORMS[form] for form in bytes(packed[2 : 2 + min(width, MAX_METRICS)]) if form < len(_FORMS)]
    offset = 2 + width
    if not 0 < width == len(forms) or len(packed) != offset + rows * sum(
        dtype.itemsize for dtype, _ in forms
    ):
        raise ValueError("the packed values do not fit their table")
    columns = np.empty((width, rows))
    for column, (dtype, scale) in zip(columns, forms, strict=True):
        column[:] = np.frombuffer(packed, dtype, rows, offset)
        if scale != 1:
            column /= scale
        offset += rows * dtype.itemsize
    return _with_values(table, columns.T)


def _with_values(table: pa.RecordBatch, rows: np.ndarray) -> pa.RecordBatch:
    offsets = np.arange(len(rows) + 1, dtype="i4") * rows.shape[1]
    place = table.schema.get_field_index("values")
    return table.set_column(place, table.field(place), pa.ListArray.from_arrays(offsets, rows.ravel()))
