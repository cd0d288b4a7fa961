"""Takes the memory topic's records, and yields their result rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from fleetprof.engine.arrays import Columns, starts_run
from fleetprof.engine.batch import Table
from fleetprof.engine.limits import Limits
from fleetprof.engine.memory.ledgers import Break, Ledgers
from fleetprof.engine.memory.sums import BUFFER_SUMS, LEDGER_SUMS, merge_usage
from fleetprof.engine.sessions import Tracked
from fleetprof.engine.tally import Tally
from fleetprof.records.frame import Frame
from fleetprof.records.kinds import BUFFER_REPORT, MEMORY_EVENT, MEMORY_SAMPLE
from fleetprof.records.memory_rows import (
    HOLDER_COLUMNS,
    LEDGER,
    LEDGER_COUNTS,
    MEASURES,
    RANGE_COLUMNS,
    USAGE_COLUMNS,
)
from fleetprof.records.results import WINDOW_NS
from fleetprof.records.rules import split_faulty

# Beyond any device, and low enough that sums cannot overflow.
_LARGEST = 2**41
_FAULTS = {
    MEMORY_EVENT.name: {
        "the block is larger than 2 TiB": (pl.col("op") == "malloc") & (pl.col("size") > _LARGEST)
    },
    MEMORY_SAMPLE.name: {f"the component `{LEDGER}` is the ledger's own": pl.col("component") == LEDGER},
    BUFFER_REPORT.name: {
        "it stored more records than it attempted": pl.col("stored_records") > pl.col("attempted_records"),
        "no buffer is that large": pl.max_horizontal("attempted_records", "attempted_bytes") > _LARGEST,
    },
}
# A record is stored only if it leaves this much of the buffer free.
_BUFFER_MARGIN_BYTES = 64
_KEYS = ("slot", "window_ns")
_WINDOW = (pl.col("time_ns") // WINDOW_NS * WINDOW_NS).alias("window_ns")
_SNAPSHOT_COLUMNS = {"memory_holder": HOLDER_COLUMNS, "memory_ranges": RANGE_COLUMNS}


class Memory:
    def __init__(self, limits: Limits, tally: Tally, keeps_points: bool) -> None:
        self._tally = tally
        self._keeps_points = keeps_points
        self._ledgers = Ledgers(limits, tally)
        self._windows: list[Columns] = []
        self._samples: list[pl.DataFrame] = []
        self._points: list[pl.DataFrame] = []
        self._buffers: list[pl.DataFrame] = []

    @property
    def undrained_bytes(self) -> int:
        rows = sum(part.height for part in (*self._samples, *self._points, *self._buffers))
        return 150 * (rows + sum(map(len, self._windows)))

    def take(self, taken: Sequence[tuple[Tracked, Frame]], tables: Mapping[str, Table | None]) -> None:
        """Takes one pass: its frames, sorted by slot, and their tables."""
        sessions = {tracked.slot: tracked for tracked, frame in taken if frame.topic == "memory"}
        if not sessions:
            return
        events, samples, reports = (self._sound(name, tables[name]) for name in _FAULTS)
        for values in self._ledgers.take(events, _breaks(taken)):
            self._add_ledger_values(values)
        if samples is not None:
            self._add_samples(samples, sessions)
        if reports is not None:
            self._add_buffer_reports(reports)
        for slot in sessions.keys() & self._ledgers.by_slot.keys():
            sessions[slot].has_ledger = True

    def _sound(self, kind: str, table: Table | None) -> pl.DataFrame | None:
        if table is None:
            return None
        rows, faulty = split_faulty(table.rows, _FAULTS[kind])
        for slot, cause, count in faulty.group_by("slot", "cause").len().rows() if faulty.height else ():
            self._tally.add(slot, kind, "invalid", count, cause)
        return rows if rows.height else None

    def _add_ledger_values(self, values: Columns) -> None:
        windows = values["time_ns"] // WINDOW_NS * WINDOW_NS
        firsts = np.flatnonzero(starts_run(windows))
        lasts = np.append(firsts[1:], len(values)) - 1
        sums = Columns(
            **{name: values[name][lasts] for name in ("slot", "sequence", "incomplete")},
            **{name: np.add.reduceat(values[name], firsts, dtype="i8") for name in LEDGER_COUNTS},
            window_ns=windows[firsts],
            end_ns=values["time_ns"][lasts],
            allocated_min_bytes=np.minimum.reduceat(values["usage"], firsts),
            allocated_max_bytes=np.maximum.reduceat(values["usage"], firsts),
            allocated_last_bytes=values["usage"][lasts],
        )
        self._windows.append(sums)
        if self._keeps_points:
            rows = values.to_frame().with_columns(component=pl.lit(LEDGER), allocated_bytes="usage")
            self._points.append(_as_usage(rows))

    def _add_samples(self, rows: pl.DataFrame, sessions: Mapping[int, Tracked]) -> None:
        slots, sequence = rows["slot"].to_numpy(), np.arange(rows.height)
        self._tally.add_each(slots, MEMORY_SAMPLE.name, "used")
        for slot, own in Columns(slot=slots, sequence=sequence).by_run("slot"):
            own["sequence"][:] += sessions[slot].memory_samples - own["sequence"][0]
            sessions[slot].memory_samples += len(own)
        points = _as_usage(rows.with_columns(sequence=sequence, incomplete=False))
        self._samples.append(merge_usage(points.lazy(), _KEYS).collect())
        if self._keeps_points:
            self._points.append(points)

    def _add_buffer_reports(self, rows: pl.DataFrame) -> None:
        self._tally.add_each(rows["slot"].to_numpy(), BUFFER_REPORT.name, "used")
        rows = rows.with_columns(
            _WINDOW,
            count=pl.lit(1, pl.Int64),
            dropped_records=pl.col("attempted_records") - pl.col("stored_records"),
            needed_bytes=pl.col("attempted_bytes") + _BUFFER_MARGIN_BYTES,
        )
        self._buffers.append(rows.group_by(*_KEYS, "architecture").agg(BUFFER_SUMS))
        for slot, dropped in self._buffers[-1].select("slot", "dropped_records").rows():
            self._tally.add(slot, "device_record", "lost", dropped, "a record buffer was full")

    def enforce_caps(self, sessions: Mapping[int, Tracked]) -> None:
        self._ledgers.enforce_caps(
            {slot for slot in self._ledgers.by_slot if sessions[slot].state == "ended"}
        )

    def drain(self, done: Sequence[int]) -> dict[str, pl.DataFrame]:
        """The rows since the last call, by kind and with slots. The ledgers of `done` slots are let go."""
        rows = {
            kind: pl.DataFrame(found, {"slot": pl.Int32, "window_ns": pl.Int64, **_SNAPSHOT_COLUMNS[kind]})
            for kind, found in self._ledgers.snapshots().items()
            if found
        }
        usage = self._samples
        if self._windows:
            windows = Columns.concat(self._windows).to_frame()
            rows["ledger"] = windows.group_by(_KEYS).agg(LEDGER_SUMS)
            usage = [*usage, _in_usage_layout(windows.with_columns(component=pl.lit(LEDGER)))]
        if usage:
            rows["memory"] = merge_usage(pl.concat(usage, how="diagonal").lazy(), _KEYS).collect()
        if self._points:
            rows["memory_point"] = pl.concat(self._points)
        if self._buffers:
            rows["record_buffer"] = pl.concat(self._buffers).group_by(*_KEYS, "architecture").agg(BUFFER_SUMS)
        self._windows, self._samples, self._points, self._buffers = [], [], [], []
        for slot in done:
            self._ledgers.by_slot.pop(slot, None)
        return rows

    def save(self) -> tuple[list[Any], pl.DataFrame]:
        return self._ledgers.save()

    def restore(self, facts: list[Any], blocks: pl.DataFrame) -> None:
        self._ledgers.restore(facts, blocks)


def _breaks(taken: Sequence[tuple[Tracked, Frame]]) -> dict[int, list[Break]]:
    """Where record numbers show that events are missing. A late frame breaks the order, as does the next."""
    breaks: dict[int, list[Break]] = {}
    for place, (tracked, frame) in enumerate(taken):
        if frame.topic == "memory" and frame.reading:
            late = frame.first < tracked.memory_reached
            if frame.first != tracked.memory_reached:
                breaks.setdefault(tracked.slot, []).append((place, late))
            if late:
                breaks[tracked.slot].append((place + 1, False))
            tracked.memory_reached = max(tracked.memory_reached, frame.first + frame.size)
    return breaks


def _as_usage(values: pl.DataFrame) -> pl.DataFrame:
    """Single values as rows of usage."""
    spread = {
        f"{measure}_{part}_bytes": f"{measure}_bytes"
        for measure in MEASURES
        for part in ("min", "max", "last")
        if f"{measure}_bytes" in values
    }
    return _in_usage_layout(values.with_columns(_WINDOW, end_ns="time_ns", **spread))


def _in_usage_layout(rows: pl.DataFrame) -> pl.DataFrame:
    absent = {name: pl.lit(None, dtype) for name, dtype in USAGE_COLUMNS.items() if name not in rows}
    return rows.with_columns(**absent).select(*_KEYS, *USAGE_COLUMNS)
