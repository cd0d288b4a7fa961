"""Runs the engine on the host, so that result rows travel in place of tasks and PMU records."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace

import polars as pl

from fleetprof.engine.engine import Engine
from fleetprof.records.columns import Records
from fleetprof.records.frame import Frame
from fleetprof.records.framing import Framer
from fleetprof.records.kinds import SUMMARY_KINDS
from fleetprof.records.results import ORIGIN, Results
from fleetprof.records.session import Session, Source

FLUSH_SECONDS = 10
_RECORDS_A_PASS = 400_000
# One more row, at its largest, still leaves a summary inside its limit.
_BYTES_A_SUMMARY = 200_000
_ROW_KEYS = ("window_ns", "window_seconds")


class Edge:
    """Takes numbered frames in their order, and gives others under a reading of its own.

    Memory records pass through. The same frames and flushes always give the same numbers, so a capture that
    is sent again counts once.
    """

    def __init__(self) -> None:
        self._engine = Engine()
        self._framers: dict[Source, Framer] = {}
        self._frames: list[Frame] = []
        self._records = 0
        self._ended: list[Frame] = []
        self._flushed_at = time.monotonic()

    def convert(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        """Flushes only after the last of the frames, and only if a session has ended or it is time to."""
        for frame in frames:
            if frame.source not in self._framers:
                format = f"{(frame.reading or '').rpartition('/')[0]}+edge"
                self._framers[frame.source] = Framer(frame.source, frame.session or Session(), format)
            if frame.topic == "memory":
                yield replace(frame, reading=self._framers[frame.source].reading)
                continue
            if frame.totals:
                self._ended.append(frame)
                frame = replace(frame, totals=frame.totals | {"memory": 0})
            self._frames.append(frame)
            self._records += frame.size
            if self._records >= _RECORDS_A_PASS:
                self._process()
        if self._ended or time.monotonic() - self._flushed_at >= FLUSH_SECONDS:
            yield from self.flush()

    def _process(self) -> None:
        frames, self._frames, self._records = self._frames, [], 0
        for frame, cause in self._engine.process(frames, {}):
            raise RuntimeError(f"the collector's own frame for {frame.source} is refused: {cause}")

    def flush(self) -> Iterator[Frame]:
        self._process()
        now = time.monotonic()
        if not self._ended:
            self._engine.let_time_pass(now - self._flushed_at)
        self._flushed_at = now
        summaries = _summaries(self._engine.drain())
        for source, framer in self._framers.items():
            if source.id in summaries:
                yield from framer.cut(Records.of(summary=summaries[source.id]))
        ended, self._ended = self._ended, []
        for frame in ended:
            framer = self._framers.pop(frame.source)
            framer.sent["memory"] = (frame.totals or {})["memory"]
            yield framer.end()


def _summaries(results: Results) -> dict[int, pl.DataFrame]:
    """Each source's `summary` records. Their bounds do not depend on the last digits of any float."""
    parts = []
    for kind in SUMMARY_KINDS:
        if (rows := results.get(kind)) is None:
            continue
        texts, lists = pl.col(pl.String), pl.selectors.list()
        size = pl.sum_horizontal(pl.lit(300), texts.str.len_bytes(), 50 * lists.list.len()).cast(pl.Int64)
        rows = rows.drop(name for name in ORIGIN if name != "source")
        parts.append(
            rows.sort("source", *_ROW_KEYS, texts)
            .select(
                "source",
                part=size.cum_sum().over("source") // _BYTES_A_SUMMARY,
                rows=pl.struct(pl.exclude("source")).struct.json_encode(),
            )
            .group_by("source", "part", maintain_order=True)
            .agg(pl.col("rows").str.join("\n"), rows_kind=pl.lit(kind))
        )
    by_source = pl.concat(parts).partition_by("source", as_dict=True) if parts else {}
    return {source: part for (source,), part in by_source.items()}
