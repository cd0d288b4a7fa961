"""A store that lasts as long as its process, for `report` on files."""

from collections.abc import Collection

import polars as pl

from fleetprof.engine.merging import merge_rows
from fleetprof.engine.sessions import StoredSession
from fleetprof.records.results import ROW_SCHEMAS
from fleetprof.records.session import Source
from fleetprof.store.store import Commit, find_sessions

_MOST_PARTS = 64


class MemoryStore:
    def __init__(self) -> None:
        self._parts = {kind: [pl.DataFrame(schema=schema)] for kind, schema in ROW_SCHEMAS.items()}
        self._session_names: set[str] = set()

    def scan(self, kind: str) -> pl.LazyFrame:
        return pl.concat(self._parts[kind]).lazy()

    def sessions(self, sources: Collection[Source]) -> dict[int, StoredSession]:
        known = [source for source in sources if source.session in self._session_names]
        return find_sessions(self.scan("session"), known) if known else {}

    def commit(self, commit: Commit) -> None:
        for kind, rows in commit.results.items():
            self._parts[kind].append(rows)
            if len(self._parts[kind]) > _MOST_PARTS:
                self._parts[kind] = [merge_rows(kind, self.scan(kind))]
        if "session" in commit.results:
            self._session_names.update(commit.results["session"]["session"])
