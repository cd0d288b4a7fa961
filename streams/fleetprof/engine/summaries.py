"""Result rows that a collector has already computed. They are checked, and then join the engine's own."""

from typing import get_args

import polars as pl

from fleetprof.engine.batch import Table
from fleetprof.engine.sketch import BUCKET_BITS
from fleetprof.engine.tally import Outcome, Tally
from fleetprof.records.kinds import KINDS, LATEST_TIME_NS, LONGEST_SPAN_NS, MAX_ID_BYTES
from fleetprof.records.results import ORIGIN, ROW_SCHEMAS

_MOST = 2**48


def _lengths_agree(*lists: str) -> pl.Expr:
    first, *rest = (pl.col(name).list.len() for name in lists)
    return pl.all_horizontal(first == other for other in rest)


def _all_items(column: str, test: pl.Expr) -> pl.Expr:
    return pl.col(column).list.eval(test.fill_null(False)).list.all()


_ITEM, _COUNT = pl.element(), pl.col("count")
_PLACED = [pl.col("window_ns").is_between(0, LATEST_TIME_NS), pl.col("window_seconds").is_between(1, 2**24)]
_TIMED = [
    *_PLACED,
    pl.col("op_type", "task_type").is_not_null(),
    _COUNT.is_between(1, _MOST),
    pl.col("total_ns").is_between(0, 2**56),
]
_DURATIONS = [
    *_TIMED,
    pl.col("min_ns").is_between(0, pl.col("max_ns")),
    pl.col("max_ns") <= LONGEST_SPAN_NS,
    _lengths_agree("sketch_buckets", "sketch_counts"),
    _all_items("sketch_buckets", _ITEM.is_between(0, 2**BUCKET_BITS - 1)),
    _all_items("sketch_buckets", _ITEM.shift(fill_value=-1) < _ITEM),
    _all_items("sketch_counts", _ITEM.is_between(1, _MOST)),
    pl.col("sketch_counts").list.sum() == _COUNT,
]
_CHECKS = {
    "op": _DURATIONS,
    "communication": _DURATIONS,
    "pmu": [
        *_TIMED,
        _lengths_agree("metric_names", "metric_sums", "metric_weights"),
        _all_items("metric_names", _ITEM.str.len_bytes() <= MAX_ID_BYTES),
        *(_all_items(name, _ITEM.is_finite()) for name in ("metric_sums", "metric_weights")),
    ],
    "busy": [*_PLACED, pl.col("busy_ns").is_between(-(2**56), 2**56), pl.col("incomplete").is_not_null()],
    "tally": [
        pl.col("record").is_in([*KINDS, "record"]),
        pl.col("outcome").is_in(get_args(Outcome)),
        pl.col("reason").str.len_bytes() <= MAX_ID_BYTES,
        _COUNT.is_between(-_MOST, _MOST),
    ],
}


class Summaries:
    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._rows: list[tuple[str, pl.DataFrame]] = []

    @property
    def bytes(self) -> int:
        return int(sum(rows.estimated_size() for _, rows in self._rows))

    def add(self, summaries: Table) -> None:
        for (kind,), records in summaries.rows.partition_by("rows_kind", as_dict=True).items():
            self._add(str(kind), records)

    def _add(self, kind: str, records: pl.DataFrame) -> None:
        """A summary is taken whole or not at all. Halving finds a bad one among the good."""
        if (rows := _parse(kind, records)) is not None:
            self._rows.append((kind, rows))
        elif records.height == 1:
            self._tally.add(records["slot"][0], "summary", "invalid", 1, "its rows are not sound result rows")
        else:
            self._add(kind, records[: records.height // 2])
            self._add(kind, records[records.height // 2 :])

    def drain(self) -> list[tuple[str, pl.DataFrame]]:
        rows, self._rows = self._rows, []
        return rows


def _parse(kind: str, records: pl.DataFrame) -> pl.DataFrame | None:
    columns = pl.Struct({name: dtype for name, dtype in ROW_SCHEMAS[kind].items() if name not in ORIGIN})
    lines = records.select("slot", pl.col("rows").str.split("\n")).explode("rows")
    # The parser recurses, and a sound row has only a few brackets outside its texts.
    outside_texts = pl.col("rows").str.replace_all(r'"(?:[^"\\]|\\.)*"', "")
    suspect = lines.filter(pl.col("rows").str.count_matches(r"[\[{]") > 4)
    if suspect.select((outside_texts.str.count_matches(r"[\[{]") > 4).any()).item():
        return None
    try:
        rows = lines.with_columns(pl.col("rows").str.json_decode(columns)).unnest("rows")
    except pl.exceptions.PolarsError:
        return None
    return rows if rows.select(pl.all_horizontal(_CHECKS[kind]).fill_null(False).all()).item() else None
