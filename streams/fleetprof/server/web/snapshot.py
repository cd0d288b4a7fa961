"""The store as it was at one moment, which any number of threads may read."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

import polars as pl

from fleetprof.engine.merging import latest_sessions
from fleetprof.store.table import DataFile, Table
from fleetprof.views.rules import HOST_OR_RUN

Result = TypeVar("Result")

# The requests of one page then see the same rows.
_FRESH_SECONDS = 2
_MOST_SHARED = 8
# Every session with tasks or memory has a row a window in one of these.
_TIMED_KINDS = ("busy", "memory")
_EXTENT = pl.Schema(dict.fromkeys(("source", "first_ns", "last_ns"), pl.Int64))

WINDOW_END = pl.col("window_ns") + pl.col("window_seconds").cast(pl.Int64) * 10**9


class Snapshot:
    def __init__(self, table: Table, files: Sequence[DataFile], extents: pl.DataFrame) -> None:
        self._table, self.files = table, files
        self._shared: OrderedDict[Hashable, Future[Any]] = OrderedDict()
        self._lock = threading.Lock()
        spans = extents.lazy().group_by("source").agg(pl.min("first_ns"), pl.max("last_ns"))
        # Each session with the start of its first window and the end of its last, which may be null.
        self.sessions = (
            latest_sessions(self.scan("session"))
            .with_columns(host=HOST_OR_RUN)
            .join(spans, "source", "left")
            .collect()
        )

    def scan(self, kind: str) -> pl.LazyFrame:
        return self._table.scan(kind, [file for file in self.files if file.kind == kind])

    def shared(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Computes it once, for all the requests of a page that need it."""
        mine: Future[Result] = Future()
        with self._lock:
            future: Future[Result] = self._shared.setdefault(key, mine)
            if len(self._shared) > _MOST_SHARED:
                self._shared.popitem(last=False)
        if future is mine:
            try:
                mine.set_result(compute())
            except BaseException as error:
                mine.set_exception(error)
                with self._lock:
                    self._shared.pop(key, None)
        return future.result()


class Snapshots:
    def __init__(self, location: str) -> None:
        self._location = location
        self._lock = threading.Lock()
        self._table: Table | None = None
        self._latest: Snapshot | None = None
        self._looked_at = 0.0
        # A data file never changes, so each is read for this only once.
        self._extents: dict[str, pl.DataFrame] = {}

    def latest(self) -> Snapshot:
        with self._lock:
            if not self._latest or time.monotonic() - self._looked_at > _FRESH_SECONDS:
                self._table = table = self._table or Table(self._location)
                table.refresh()
                files = table.live_files()
                if not self._latest or set(files) != set(self._latest.files):
                    self._latest = Snapshot(table, files, self._read_extents(table, files))
                self._looked_at = time.monotonic()
            return self._latest

    def _read_extents(self, table: Table, files: Sequence[DataFile]) -> pl.DataFrame:
        timed = [file for file in files if file.kind in _TIMED_KINDS]
        unread = {
            file.path: table.scan(file.kind, [file])
            .group_by("source")
            .agg(first_ns=pl.min("window_ns"), last_ns=WINDOW_END.max())
            for file in timed
            if file.path not in self._extents
        }
        known = self._extents | dict(zip(unread, pl.collect_all(unread.values()), strict=True))
        self._extents = {file.path: known[file.path] for file in timed}
        return pl.concat([pl.DataFrame(schema=_EXTENT), *self._extents.values()])
