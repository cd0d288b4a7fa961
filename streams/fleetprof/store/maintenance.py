"""Compaction, roll-up, retention and the removal of replaced files. All are safe beside live writers."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, timedelta
from itertools import groupby

import polars as pl

from fleetprof.engine.merging import merge_rows
from fleetprof.errors import FleetprofError
from fleetprof.store.table import DATA_FILE, DataFile, Table, today

ROLL_UP_DAYS = 7

# This many files of one level become one of the next, so a row is rewritten only a few times.
_FILES_A_MERGE = 12
# Bounds the memory of one merge. A file of half this size is left as it is.
_ROWS_A_MERGE = 400_000
_HOUR_SECONDS = 3600
_PAUSE_SECONDS = 30
_SWEEP_SECONDS = 900

log = logging.getLogger(__name__)

Shards = Callable[[int], bool]


def maintain(table: Table, mine: Shards = lambda _: True, day: str | None = None) -> None:
    """Does all that is due for these shards. The owner of shard 0 also applies retention."""
    table.refresh()
    now = date.fromisoformat(day or today())
    if mine(0):
        oldest_kept = (now - timedelta(days=table.retention_days)).isoformat()
        if expired := [file for file in table.live_files() if file.day < oldest_kept]:
            _replace(table, expired, [])
            table.refresh()
    while jobs := list(_due_merges(table, mine, now)):
        for files, shard, level in jobs:
            _merge(table, files, shard, level)
        table.refresh()


def sweep(table: Table) -> None:
    table.refresh()
    table.files.discard(table.unreferenced_files())


def _due_merges(table: Table, mine: Shards, now: date) -> Iterator[tuple[list[DataFile], int, str]]:
    rolled_up_before = (now - timedelta(days=ROLL_UP_DAYS)).isoformat()

    def plan(file: DataFile) -> tuple[str, str, int, str] | None:
        """Files with equal plans are merged together, into the level that the plan ends with."""
        name = DATA_FILE.fullmatch(file.path)
        if not name or not mine(shard := int(name["shard"])) or name["level"] == "hourly":
            return None
        if file.day < rolled_up_before and file.kind not in ("session", "task"):
            return file.kind, file.day, shard, "hourly"
        if file.rows >= _ROWS_A_MERGE // 2:
            return None
        return file.kind, file.day, shard, str(int(name["level"]) + 1)

    planned = sorted(
        ((job, file) for file in table.live_files() if (job := plan(file))), key=lambda pair: pair[0]
    )
    for (_, _, shard, level), group in groupby(planned, key=lambda pair: pair[0]):
        files: list[DataFile] = []
        for _, file in sorted(group, key=lambda pair: pair[1].written_ms):
            if files and sum(each.rows for each in files) + file.rows > _ROWS_A_MERGE:
                yield files, shard, level
                files = []
            files.append(file)
        if level == "hourly" or len(files) >= _FILES_A_MERGE:
            yield files, shard, level


def _merge(table: Table, files: Sequence[DataFile], shard: int, level: str) -> None:
    kind, day = files[0].kind, files[0].day
    rows = table.scan(kind, files)
    if level == "hourly":
        hour_ns = _HOUR_SECONDS * 10**9
        rows = rows.with_columns(
            pl.col("window_ns") // hour_ns * hour_ns, window_seconds=pl.lit(_HOUR_SECONDS, pl.Int32)
        )
    merged = merge_rows(kind, rows)
    merged = merged.sort(name for name in ("source", "window_ns") if name in merged)
    _replace(table, files, [table.write_file(kind, merged, day, shard, level)])


def _replace(table: Table, old: Sequence[DataFile], new: Sequence[DataFile]) -> None:
    """Does nothing if someone else has replaced any of the old files first."""
    table.commit(lambda: set(old) <= set(table.live_files()), add=new, remove=old, same_data=bool(new))


@contextmanager
def maintained(location: str, mine: Shards = lambda _: True, pause: float = _PAUSE_SECONDS) -> Iterator[None]:
    """Keeps the store in shape from a thread of its own while the block runs."""
    stop = threading.Event()

    def work() -> None:
        table, swept_at = None, time.monotonic() - _SWEEP_SECONDS
        while not stop.wait(pause):
            try:
                table = table or Table(location)
                maintain(table, lambda shard: not stop.is_set() and mine(shard))
                if mine(0) and time.monotonic() - swept_at >= _SWEEP_SECONDS:
                    sweep(table)
                    swept_at = time.monotonic()
            except (FleetprofError, OSError, pl.exceptions.PolarsError) as error:
                log.warning("store maintenance will be tried again: %s", error)

    thread = threading.Thread(target=work, name="maintenance", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
