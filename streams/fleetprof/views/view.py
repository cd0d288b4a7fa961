"""What every view takes and gives."""

from dataclasses import dataclass, field
from typing import Protocol

import polars as pl

from fleetprof.records.results import WINDOW_NS
from fleetprof.records.session import UNKNOWN_HOST
from fleetprof.views.rules import HOST_OR_RUN

DEVICE = ("host", "device")


class Rows(Protocol):
    def scan(self, kind: str) -> pl.LazyFrame: ...


@dataclass(frozen=True)
class Selection:
    """Which of a store's rows a view covers. Times select whole windows."""

    store: Rows
    workload: str | None = None
    host: str | None = None
    device: int | None = None
    since_ns: int | None = None
    until_ns: int | None = None

    def scan(self, kind: str) -> pl.LazyFrame:
        rows = self.store.scan(kind)
        tests = [
            pl.col(name) == value
            for name in ("workload", *DEVICE)
            if (value := getattr(self, name)) is not None
        ]
        if kind != "session":
            start = pl.col("start_ns" if kind == "task" else "window_ns")
            last = start if kind == "task" else start + pl.col("window_seconds").cast(pl.Int64) * 10**9 - 1
            if self.since_ns is not None:
                # The first test follows from the second, and lets Parquet's statistics skip whole files.
                is_near = start > self.since_ns - WINDOW_NS
                is_long = pl.lit(False) if kind == "task" else pl.col("window_seconds") > WINDOW_NS // 10**9
                tests += [is_near | is_long, last >= self.since_ns]
            tests += [start < self.until_ns] if self.until_ns is not None else []
        if kind == "tally":
            # What cannot be placed may belong to any selection.
            tests = [test.fill_null(True) for test in tests]
        return rows.filter(tests) if tests else rows

    def by_device(self, kind: str) -> pl.LazyFrame:
        """As `scan`, with hosts that tell devices apart even where captures name no host."""
        nameless = self.scan("session").filter(pl.col("host") == UNKNOWN_HOST).unique("source")
        if nameless.select(pl.col("device").is_duplicated().any()).collect().item():
            return self.scan(kind).with_columns(host=HOST_OR_RUN)
        return self.scan(kind)


@dataclass
class View:
    title: str
    # For JSON: plain names, and times in nanoseconds.
    data: pl.DataFrame
    # For CSV and for people: each header with its cell.
    csv: dict[str, pl.Expr]
    table: dict[str, pl.Expr]
    notes: list[str] = field(default_factory=list)
    # Where people are shown other rows than `data`.
    table_data: pl.DataFrame | None = None
