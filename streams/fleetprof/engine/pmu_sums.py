"""Adds up the PMU records that have found their executions."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from fleetprof.engine.arrays import Array, Columns, as_columns, find, pack
from fleetprof.engine.descriptions import Descriptions
from fleetprof.engine.tally import Outcome, Tally
from fleetprof.pmu.layouts import Layout, layout_of
from fleetprof.pmu.sums import add_up, fold_signatures
from fleetprof.pmu.terms import Calls, Terms
from fleetprof.records.results import SIGNATURE, WINDOW_NS

# Records whose values stay in the processor's cache. With a power of two, columns would evict each other.
_ROWS_A_STEP = 20_008
_NO_ROWS = Columns.empty(key="u8", slot="i4", window="i8", signature="i4")
_COUNT, _TOTAL = "count", "total_ns"


class PmuSums:
    """Holds a row for each session, window and signature, however many layouts their records have."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._clear()

    def _clear(self) -> None:
        self._rows = _NO_ROWS
        self._by_key: Array = np.empty(0, np.intp)
        self._sorted_keys: Array = _NO_ROWS["key"]
        # By metric: each row's sum, and its weight. There may be room for more rows.
        self._sums: dict[str, Array] = {}

    @property
    def bytes(self) -> int:
        return 40 * len(self._rows) + sum(sums.nbytes for sums in self._sums.values())

    def add(self, executions: Columns, counters: pl.DataFrame, descriptions: Descriptions) -> None:
        if not len(executions):
            return
        numbers, described = executions["description"], descriptions.rows
        calls = Columns(
            slot=executions["slot"],
            window=executions["start_ns"] // WINDOW_NS,
            signature=descriptions.signature[numbers],
            duration_ns=(executions["end_ns"] - executions["start_ns"]).astype("f8"),
            blocks=described["block_num"].to_numpy()[numbers].astype("f8"),
            vector_leads=(described["task_type"] == "MIX_AIV").fill_null(False).to_numpy()[numbers],
        )
        # Garbage may overflow on its way to being refused.
        with np.errstate(all="ignore"):
            for layout, own, values in _by_layout(calls, counters):
                for start in range(0, len(own), _ROWS_A_STEP):
                    columns = as_columns(values.slice(start, _ROWS_A_STEP), layout.width)
                    self._add_step(layout, own.take(slice(start, start + _ROWS_A_STEP)), columns)

    def _add_step(self, layout: Layout, calls: Columns, columns: Array) -> None:
        terms = Terms(layout, columns, Calls(calls["duration_ns"], calls["blocks"], calls["vector_leads"]))
        left_out: list[tuple[Outcome, str, Array]] = []
        if not layout.cores and layout.cube_utilization is None:
            left_out.append(("skipped", "profiles keep none of its metrics", np.ones(len(calls), bool)))
        if layout.warm_up is not None:
            left_out.append(("skipped", "it is of a warm-up run", columns[layout.warm_up] > 0))
        left_out += [("invalid", cause, rows) for cause, rows in sorted(terms.impossible.items())]
        kept = np.ones(len(calls), bool)
        for outcome, reason, rows in left_out:
            self._tally.add_each(calls["slot"][rows & kept], "pmu", outcome, reason)
            kept &= ~rows
        if not kept.all():
            if kept.any():
                self._add_step(layout, calls.where(kept), columns[:, kept])
            return

        self._tally.add_each(calls["slot"], "pmu", "used")
        groups, rows = self._rows_of(calls)
        self._room_for(_COUNT)[0, rows] += np.bincount(groups)
        self._room_for(_TOTAL)[0, rows] += np.bincount(groups, calls["duration_ns"])
        # Many metrics share one array of weights. It is held here so that no other gets its id.
        added: dict[int, tuple[Array, Array]] = {}
        for name, values, weights in terms:
            if id(weights) not in added:
                added[id(weights)] = weights, np.bincount(groups, weights)
            sums = self._room_for(name)
            sums[0][rows] += np.bincount(groups, values)
            sums[1][rows] += added[id(weights)][1]

    def _rows_of(self, calls: Columns) -> tuple[Array, Array]:
        """Each call's group, numbered from 0, and each group's row."""
        encoded = pa.array(pack(calls["signature"], calls["slot"], calls["window"])).dictionary_encode()
        groups, keys = encoded.indices.to_numpy().astype(np.intp), encoded.dictionary.to_numpy()
        places, known = find(self._sorted_keys, keys)
        if not known.all():
            members = np.empty(len(keys), np.intp)
            members[groups] = np.arange(len(groups))
            new = calls.take(members[~known]).adding(key=keys[~known])
            self._by_key = np.append(self._by_key, np.arange(len(new)) + len(self._rows))
            self._rows = Columns.concat([self._rows, new])
            self._by_key = self._by_key[np.argsort(self._rows["key"][self._by_key], kind="stable")]
            self._sorted_keys = self._rows["key"][self._by_key]
            places = np.searchsorted(self._sorted_keys, keys)
        return groups, self._by_key[places]

    def _room_for(self, name: str) -> Array:
        sums = self._sums.get(name, np.zeros((2, 0)))
        if sums.shape[1] < len(self._rows):
            sums = self._sums[name] = np.hstack([sums, np.zeros((2, len(self._rows)))])
        return sums

    def drain(self, signatures: pl.DataFrame) -> pl.DataFrame:
        rows = self._rows
        if not len(rows):
            return pl.DataFrame()
        held = {name: self._room_for(name)[:, : len(rows)] for name in sorted(self._sums)}
        self._clear()
        totals = {name: held.pop(name)[0].astype("i8") for name in (_COUNT, _TOTAL)}
        sums, weights = np.stack(list(held.values()), axis=-1)
        listed = weights > 0
        offsets = np.append(0, np.cumsum(listed.sum(axis=1)))
        lists = {
            "metric_names": pl.Series(list(held))[np.nonzero(listed)[1]].to_arrow(),
            "metric_sums": sums[listed],
            "metric_weights": weights[listed],
        }
        result = pl.DataFrame(
            {
                "slot": rows["slot"],
                "window_ns": rows["window"] * WINDOW_NS,
                **totals,
                **{name: pa.LargeListArray.from_arrays(offsets, items) for name, items in lists.items()},
            }
        )
        return fold_signatures(
            result.hstack(signatures[rows["signature"]]), ["slot", "window_ns", *SIGNATURE]
        )


def _by_layout(calls: Columns, counters: pl.DataFrame) -> Iterator[tuple[Layout, Columns, pl.Series]]:
    texts = counters["metrics"]
    if (texts == texts[0]).all():
        yield layout_of(texts[0]), calls, counters["values"]
        return
    for (text,), part in counters.with_row_index().partition_by("metrics", as_dict=True).items():
        yield layout_of(text), calls.take(part["index"].to_numpy()), part["values"]


def merge_pmu(rows: pl.LazyFrame, keys: Sequence[str]) -> pl.LazyFrame:
    """The fewest rows that say the same. The keys are those of a session's window and a signature."""
    return fold_signatures(add_up(rows, keys).collect(), keys).lazy()
