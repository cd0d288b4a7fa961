"""Which of the store's windows are new, which have settled, and whether rows have come behind our back.

Files are immutable, so each is indexed once. Compaction keeps each day's sum of calls, so a sum that exceeds
what was judged proves that rows came late, whichever files they are in by now.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import polars as pl

from fleetprof.engine.merging import latest_sessions
from fleetprof.findings.levels import COMPUTING
from fleetprof.findings.watch import UNASSIGNED
from fleetprof.records.results import WINDOW_NS
from fleetprof.store.table import DATA_FILE, DataFile, Table

_SECOND = 10**9
# How long after its end a window is judged: at least, and at most where rows keep coming late.
SETTLE_NS, LONGEST_SETTLE_NS = 20 * _SECOND, 15 * 60 * _SECOND
# A workload is judged anew when this share of its calls came late, or the lesser share and no more come.
_LATE_SHARE, _LESSER_LATE_SHARE = 0.02, 0.001
_ROWS_A_BATCH = 500_000
_KINDS = ("op", "busy", "memory")
_UNUSED = {"session", "input_formats"}
_INDEX = pl.Schema(
    {
        **dict.fromkeys(("path", "kind", "day", "workload"), pl.String),
        **dict.fromkeys(("window_ns", "rows", "calls"), pl.Int64),
    }
)


@dataclass
class Progress:
    """One workload's. `*_at` are by the caller's clock."""

    last_window_ns: int = -1
    # By the day that the rows were written on.
    judged_calls: dict[str, int] = field(default_factory=dict)
    late_calls: int = 0
    settle_ns: int = SETTLE_NS
    rows_came_at: int = 0


class Intake:
    def __init__(self, table: Table, workload: str | None) -> None:
        self._table, self._only = table, workload
        self.progress: dict[str, Progress] = {}
        # A file's judged windows share one row. A file of no interest has one with no workload.
        self._index = _INDEX.to_frame()
        self._files: dict[str, DataFile] = {}

    def refresh(self, now_ns: int | None) -> tuple[list[str], pl.Series]:
        """The workloads that must be judged anew, and the sources that have sent late rows."""
        self._table.refresh()
        self._files = {file.path: file for file in self._table.live_files()}
        self._index = self._index.filter(pl.col("path").is_in(list(self._files)))
        known = set(self._index["path"])
        new = self._add([f for f in self._files.values() if f.kind in _KINDS and f.path not in known])
        stored = set(self._index["workload"].drop_nulls())
        self.progress = {name: self.progress.get(name) or Progress() for name in sorted(stored)}
        heard = self._note_arrivals(new, now_ns) if now_ns is not None else pl.Series(dtype=pl.Int64)
        return self._overtaken(now_ns), heard

    def _add(self, files: list[DataFile]) -> pl.DataFrame:
        parts = [_INDEX.to_frame()]
        for file in files:
            rows = self._table.scan(file.kind, [file])
            rows = rows.filter(pl.col("workload") == self._only) if self._only else rows
            rows = rows if file.kind == "memory" else rows.filter(pl.col("workload") != UNASSIGNED)
            calls = pl.sum("count") if file.kind == "op" else pl.lit(0)
            sums = rows.group_by("workload", "window_ns").agg(rows=pl.len(), calls=calls).collect()
            named = (sums if sums.height else sums.clear(1)).with_columns(
                path=pl.lit(file.path), kind=pl.lit(file.kind), day=pl.lit(file.day)
            )
            parts.append(named.select(_INDEX.names()).cast(_INDEX))
        new = pl.concat(parts)
        self._index = pl.concat([self._index, new], rechunk=True)
        return new

    def _per_workload(self, values: dict[str, int]) -> pl.Expr:
        return (
            pl.col("workload").replace_strict(values, default=-1, return_dtype=pl.Int64)
            if values
            else pl.lit(-1)
        )

    def _is_judged(self) -> pl.Expr:
        return pl.col("window_ns") <= self._per_workload(
            {w: p.last_window_ns for w, p in self.progress.items()}
        )

    def _note_arrivals(self, new: pl.DataFrame, now_ns: int) -> pl.Series:
        """A workload whose rows come late, from slow parsing or a clock that is behind, gets more time."""
        for workload in new["workload"].drop_nulls().unique():
            self.progress[workload].rows_came_at = now_ns
        fresh = [p for p in new["path"].unique() if (name := DATA_FILE.fullmatch(p)) and name["level"] == "0"]
        late = new.filter(pl.col("path").is_in(fresh), self._is_judged(), kind="op")
        delays = late.select("workload", delay=now_ns - WINDOW_NS - pl.col("window_ns") + SETTLE_NS)
        for workload, delay in (
            delays.filter(pl.col("delay") <= LONGEST_SETTLE_NS).group_by("workload").max().rows()
        ):
            self.progress[workload].settle_ns = max(self.progress[workload].settle_ns, delay)
        return self._scan("op", late).filter(self._is_judged()).select("source").unique().collect()["source"]

    def _overtaken(self, now_ns: int | None) -> list[str]:
        late = dict.fromkeys(self.progress, 0)
        days: dict[str, dict[str, int]] = {workload: {} for workload in self.progress}
        behind = self._index.filter(self._is_judged()).group_by("workload", "day").agg(pl.sum("calls"))
        for workload, day, calls in behind.rows():
            days[workload][day] = judged = min(calls, self.progress[workload].judged_calls.get(day, 0))
            late[workload] += calls - judged
        overtaken = []
        for workload, progress in self.progress.items():
            calls, progress.judged_calls = late[workload], days[workload]
            share = calls / max(1, sum(progress.judged_calls.values()))
            enough = share >= (_LESSER_LATE_SHARE if calls == progress.late_calls else _LATE_SHARE)
            progress.late_calls = calls
            if calls and (now_ns is None or enough):
                overtaken.append(workload)
        return overtaken

    def start_over(self, workloads: list[str]) -> None:
        for workload in workloads:
            old = self.progress[workload]
            self.progress[workload] = Progress(settle_ns=old.settle_ns, rows_came_at=old.rows_came_at)
        paths = self._index.filter(pl.col("workload").is_in(workloads))["path"].unique().to_list()
        self._index = self._index.filter(~pl.col("path").is_in(paths))
        self._add([self._files[path] for path in paths])

    def batches(self, now_ns: int | None) -> Iterator[pl.DataFrame]:
        """The part of the index for each next stretch of settled windows. Pass each to `read` and `done`."""
        due = self._index.filter(pl.col("workload").is_not_null(), ~self._is_judged())
        if now_ns is not None:
            spans = due.group_by("workload").agg(first=pl.min("window_ns"), last=pl.max("window_ns"))
            horizons = {
                workload: self._horizon(workload, first, last, now_ns)
                for workload, first, last in spans.rows()
            }
            due = due.filter(pl.col("window_ns") <= self._per_workload(horizons))
        sizes = due.group_by("window_ns").agg(pl.sum("rows")).sort("window_ns")
        sizes = sizes.select("window_ns", batch=pl.col("rows").cum_sum() // _ROWS_A_BATCH)
        yield from due.join(sizes, "window_ns").sort("batch").partition_by("batch")

    def _horizon(self, workload: str, first_ns: int, last_ns: int, now_ns: int) -> int:
        """The start of the last window that has settled."""
        progress = self.progress[workload]
        if first_ns <= now_ns + WINDOW_NS:
            return now_ns - progress.settle_ns - WINDOW_NS
        # All of its clocks are ahead of ours, so its own rows must tell the time.
        return last_ns if now_ns - progress.rows_came_at >= progress.settle_ns else last_ns - 2 * WINDOW_NS

    def _scan(self, kind: str, part: pl.DataFrame) -> pl.LazyFrame:
        return self._table.scan(
            kind, [self._files[path] for path in part.filter(kind=kind)["path"].unique().sort()]
        )

    def read(self, batch: pl.DataFrame) -> dict[str, dict[str, pl.DataFrame]]:
        """By workload, then by kind."""
        lasts = dict(batch.group_by("workload").agg(pl.max("window_ns")).sort("workload").rows())
        wanted = pl.col("window_ns").is_between(batch["window_ns"].min(), batch["window_ns"].max())
        # Most often all workloads have got equally far, and looking each row's up would be wasted.
        if len({(self.progress[w].last_window_ns, last) for w, last in lasts.items()}) > 1:
            wanted &= ~self._is_judged() & (pl.col("window_ns") <= self._per_workload(lasts))
        found: dict[str, dict[str, pl.DataFrame]] = {workload: {} for workload in lasts}
        for kind in _KINDS:
            named = [workload for workload in lasts if kind == "memory" or workload != UNASSIGNED]
            scan = self._scan(kind, batch).filter(wanted, pl.col("workload").is_in(named))
            rows = (scan.filter(COMPUTING) if kind == "op" else scan).drop(_UNUSED, strict=False).collect()
            parts = rows.partition_by("workload", as_dict=True) if len(lasts) > 1 else {tuple(lasts): rows}
            for workload in lasts:
                found[workload][kind] = parts.get((workload,), rows.clear())
        return found

    def sessions(self, sources: pl.Series) -> pl.DataFrame:
        rows = self._table.scan("session", [file for file in self._files.values() if file.kind == "session"])
        return latest_sessions(rows.filter(pl.col("source").is_in(sources.implode()))).collect()

    def done(self, workload: str, batch: pl.DataFrame) -> None:
        progress = self.progress[workload]
        days = batch.filter(workload=workload).group_by("day")
        for day, calls, last_ns, windows in days.agg(
            pl.sum("calls"), pl.max("window_ns"), n=pl.n_unique("window_ns")
        ).rows():
            progress.judged_calls[day] = progress.judged_calls.get(day, 0) + calls
            progress.last_window_ns = max(progress.last_window_ns, last_ns)
            # Patience that is no longer needed wears off, by a second a window.
            progress.settle_ns = max(SETTLE_NS, progress.settle_ns - windows * _SECOND)

    def shrink(self) -> None:
        self._index = (
            self._index.group_by(
                "path", "kind", "day", "workload", due=pl.when(~self._is_judged()).then("window_ns")
            )
            .agg(pl.max("window_ns"), pl.sum("rows", "calls"))
            .drop("due")
        )

    def save(self) -> tuple[dict[str, Any], pl.DataFrame]:
        return {workload: asdict(progress) for workload, progress in self.progress.items()}, self._index

    def restore(self, progress: dict[str, Any], index: pl.DataFrame) -> None:
        self.progress = {workload: Progress(**fields) for workload, fields in progress.items()}
        self._index = index
