"""What a request asks about: its sessions, its time range and its rows."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from fleetprof.findings.finding import Finding
from fleetprof.findings.labelled import Labelled
from fleetprof.records.kinds import NA
from fleetprof.records.results import WINDOW_NS
from fleetprof.records.session import UNKNOWN_HOST
from fleetprof.server.web.exchange import RequestError
from fleetprof.server.web.parameters import Parameters
from fleetprof.server.web.snapshot import Snapshot
from fleetprof.views.rules import KERNEL, OP_TYPE_OR_NAME
from fleetprof.views.view import DEVICE, Rows, Selection

_HOUR_NS = 3600 * 10**9
# A store of old captures opens on all of them if it has no more rows than this, and else on its last hour.
_SMALL_STORE_ROWS = 5_000_000
_MOST_STEPS = 240
_STEP_WINDOWS = (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440)


@dataclass
class Query:
    snapshot: Snapshot
    asked: Parameters
    findings: Callable[[], list[Finding]]

    def but(self, **changes: object) -> "Query":
        return replace(self, asked=replace(self.asked, **changes))  # type: ignore[arg-type]

    @cached_property
    def _labelled(self) -> Rows:
        key, _, value = (self.asked.label or "").partition("=")
        return Labelled(self.snapshot, {key: value}) if key else self.snapshot

    @cached_property
    def sessions_ever(self) -> pl.DataFrame:
        """Those that the filters choose, whatever their times."""
        asked, rows = self.asked, self.snapshot.sessions
        for name in ("workload", *DEVICE):
            if (value := getattr(asked, name)) is not None:
                is_nameless = name == "host" and value == UNKNOWN_HOST
                rows = rows.filter(
                    pl.col(name).str.starts_with(f"{value}-") if is_nameless else pl.col(name) == value
                )
        if asked.label:
            rows = rows.join(self._labelled.scan("session").select("source").collect(), "source", "semi")
        return rows

    @cached_property
    def sessions(self) -> pl.DataFrame:
        since, until = self.range_ns
        return self.sessions_ever.filter(pl.col("last_ns") > since, pl.col("first_ns") < until)

    @cached_property
    def range_ns(self) -> tuple[int, int]:
        """Unless asked otherwise the last hour, or if that is empty, the time that has data."""
        asked, now = self.asked, -(-time.time_ns() // WINDOW_NS) * WINDOW_NS
        if asked.since_ns is not None:
            return asked.since_ns, asked.until_ns or max(now, asked.since_ns + WINDOW_NS)
        until = now if asked.until_ns is None else asked.until_ns
        since = max(0, until - (asked.last_ns or _HOUR_NS))
        first, last = self.sessions_ever.select(pl.min("first_ns"), pl.max("last_ns")).row(0)
        recent = self.sessions_ever.filter(pl.col("last_ns") > since, pl.col("first_ns") < until)
        if asked.last_ns or asked.until_ns is not None or first is None or recent.height:
            return since, until
        is_small = sum(file.rows for file in self.snapshot.files) <= _SMALL_STORE_ROWS
        return first if is_small else max(first, last - _HOUR_NS), last

    @cached_property
    def selection(self) -> Selection:
        asked, rows, host = self.asked, self._labelled, self.asked.host
        # No stored row has the name that is made up for a capture without a host.
        if host and host.startswith(f"{UNKNOWN_HOST}-") and self.sessions_ever.height:
            session = self.sessions_ever["session"][0]
            if host == f"{UNKNOWN_HOST}-{session[:8]}":
                rows, host = Labelled(rows, {"session": session}), UNKNOWN_HOST
        return Selection(rows, asked.workload, host, asked.device, *self.range_ns)

    def shared(self, name: str, compute: Callable[[], pl.DataFrame]) -> pl.DataFrame:
        key = (name, self.range_ns, replace(self.asked, form="json", limit=None))
        return self.snapshot.shared(key, compute)

    def of_op(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """The rows of the op that is asked for. Each test is one that the Parquet reader can apply."""
        asked = self.asked
        if asked.op_type is not None:
            named = (pl.col("op_type") == asked.op_type) | (pl.col("op_name") == asked.op_type)
            rows = rows.filter(named | pl.lit(asked.op_type == NA), OP_TYPE_OR_NAME.eq(asked.op_type))
        for name, value in {"input_shapes": asked.shapes, "input_dtypes": asked.dtypes}.items():
            if value is not None:
                rows = rows.filter((pl.col(name).fill_null(NA) if value == NA else pl.col(name)) == value)
        return rows.filter(KERNEL) if asked.kind == "op" else rows

    @cached_property
    def finding(self) -> Finding | None:
        if self.asked.id is None:
            return None
        for finding in self.findings():
            if finding.id == self.asked.id:
                return finding
        raise RequestError("there is no such finding: it may have been forgotten, or be another store's", 404)

    @cached_property
    def step_ns(self) -> int:
        since, until = self.range_ns
        needed = -(-(until - since) // (WINDOW_NS * _MOST_STEPS))
        days = -(-needed // _STEP_WINDOWS[-1])
        return WINDOW_NS * next((n for n in _STEP_WINDOWS if n >= needed), days * _STEP_WINDOWS[-1])

    @property
    def step(self) -> pl.Expr:
        """The start of a row's step on a plot. A finding's onset is on an edge, so no step has both sides."""
        origin = self.finding.onset_ns // WINDOW_NS * WINDOW_NS if self.finding else 0
        return ((pl.col("window_ns") - origin) // self.step_ns * self.step_ns + origin).alias("start_ns")

    @property
    def is_affected(self) -> pl.Expr:
        """Tells a finding's devices from their peers, if it lists them all. Otherwise all rows count."""
        finding = self.finding
        if not finding or not finding.devices or finding.device_count > len(finding.devices):
            return pl.lit(True).alias("affected")
        listed = pl.DataFrame(finding.devices, self.sessions.select(DEVICE).schema)
        sources = self.sessions.join(listed, DEVICE, "semi")["source"].to_list()
        return pl.col("source").is_in(sources).alias("affected")

    def with_devices(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.join(self.snapshot.sessions.select("source", "workload", *DEVICE), "source", "left")
