"""Takes msPTI's records one by one, at the least cost to the job, and gives them out as columns."""

from collections import Counter, defaultdict
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import polars as pl

from fleetprof.sources.mspti_activity import KERNEL_COLUMNS, OP_COLUMNS

# msPTI hands over about 120,000 kernels at once.
MAX_QUEUED = 400_000

# msPTI's attribute for each of our columns.
_ATTRIBUTES = {
    "device": "device_id",
    "start_ns": "start",
    "end_ns": "end",
    "op_name": "name",
    "stream": "stream_id",
    "task_type": "type",
    "count": "count",
    "dtype": "data_type",
    "group": "comm_name",
    "algorithm": "alg_type",
}
_DTYPES = dict(
    enumerate(
        (
            *("INT8", "INT16", "INT32", "FP16", "FP32", "INT64", "UINT64"),
            *("UINT8", "UINT16", "UINT32", "FP64", "BFP16", "INT128"),
        )
    )
)


def _column(name: str, values: list[Any], dtype: type[pl.DataType]) -> pl.Series:
    """A value that does not fit becomes null, and costs its own row at most."""
    try:
        return pl.Series(name, values, dtype, strict=False)
    except UnicodeEncodeError:
        return pl.Series(name, [text and text.encode(errors="replace").decode() for text in values], dtype)


class ActivityQueue:
    """One flat list of values: it needs no lock, and gives the garbage collector nothing new to track."""

    def __init__(self, communication: bool) -> None:
        self._communication = communication
        self._columns = OP_COLUMNS if communication else KERNEL_COLUMNS
        self._values: list[Any] = []
        # By device. It only grows, so that the callback and `take` never write to the same place.
        self._overflow: dict[int, int] = defaultdict(int)
        self._reported: Counter[int] = Counter()
        # Records with a missing attribute, as from an msPTI that has changed.
        self.unreadable = 0
        self.put = self._callback()

    def _callback(self) -> Callable[[Any], None]:
        values, overflow, most = self._values, self._overflow, MAX_QUEUED * len(self._columns)
        extend, read = values.extend, attrgetter(*(_ATTRIBUTES[name] for name in self._columns))

        def put(data: Any) -> None:
            try:
                if len(values) < most:
                    extend(read(data))
                else:
                    overflow[data.device_id] += 1
            except Exception:
                self.unreadable += 1

        return put

    def take(self) -> tuple[pl.DataFrame, Counter[int]]:
        """The rows so far, and for each device how many were dropped since the last call."""
        size, width = len(self._values), len(self._columns)
        lists = {name: self._values[place:size:width] for place, name in enumerate(self._columns)}
        del self._values[:size]
        if self._communication:
            # A plain number in some releases, and an Enum in others.
            names = {each: _DTYPES.get(getattr(each, "value", each)) for each in set(lists["dtype"])}
            lists["dtype"] = list(map(names.get, lists["dtype"]))
        overflow = Counter(self._overflow.copy())
        dropped, self._reported = overflow - self._reported, overflow
        rows = pl.DataFrame([_column(name, lists[name], dtype) for name, dtype in self._columns.items()])
        return rows.with_columns(communication=self._communication), dropped
