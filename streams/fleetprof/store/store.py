"""What workers and views ask of a store: claims, the single commit, and rows."""

import secrets
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import polars as pl

from fleetprof.engine.merging import latest_sessions
from fleetprof.engine.sessions import StoredSession
from fleetprof.errors import FleetprofError
from fleetprof.records.results import Results
from fleetprof.records.session import UNKNOWN_HOST, Source
from fleetprof.store.checkpoint import Checkpoint
from fleetprof.store.files import storage_errors
from fleetprof.store.table import DataFile, Table, today

# A lane's version counts its commits in the high bits. The random rest keeps two rivals' files apart.
_RANDOM_BITS = 24


class ConflictError(Exception):
    """Nothing was committed: another writer has claimed these lanes, or stored these sessions."""

    def __init__(self, lanes: Collection[str] = (), sources: Collection[int] = ()) -> None:
        self.lanes, self.sources = set(lanes), set(sources)


@dataclass
class Commit:
    results: Results
    checkpoints: Mapping[str, bytes] = field(default_factory=dict)
    # Numbered sessions that the store did not know when their first frames were taken.
    new_sources: Collection[Source] = ()
    # Names the writer that will compact these rows.
    shard: int = 0
    # Set by the first attempt, so that a later one can tell whether it got through after all.
    versions: dict[str, int] = field(default_factory=dict)
    files: dict[str, DataFile] = field(default_factory=dict)


def find_sessions(rows: pl.LazyFrame, sources: Collection[Source]) -> dict[int, StoredSession]:
    """By source id. A capture is found even when copied away from the files that name its host."""
    run = ["device", "session"]
    wanted = pl.LazyFrame(
        [(source.id, source.host, source.device, source.session) for source in sources],
        {"id": pl.Int64, "wanted_host": pl.String, "device": pl.Int32, "session": pl.String},
        orient="row",
    )
    host, wanted_host = pl.col("host"), pl.col("wanted_host")
    rows = rows.filter(pl.col("session").is_in(list({source.session for source in sources})))
    exact = rows.join(wanted.select("id"), left_on="source", right_on="id")
    nameless = rows.filter(host == UNKNOWN_HOST).join(wanted, run)
    named = rows.join(wanted.filter(wanted_host == UNKNOWN_HOST), run)
    copies = [
        part.with_columns(source="id").select(exact.collect_schema().names()) for part in (nameless, named)
    ]
    found = latest_sessions(pl.concat([exact, *copies]))
    return {
        source: StoredSession(reading, state == "ended")
        for source, reading, state in found.select("source", "reading", "state").collect().iter_rows()
    }


class Store:
    """A lane is a stream of input with one owner at a time: a Kafka partition number, for instance."""

    def __init__(self, location: str, create: bool = False) -> None:
        self.table = Table(location, create)
        self._versions: dict[str, int | None] = {}

    def scan(self, kind: str) -> pl.LazyFrame:
        """One kind's rows, as of the last refresh."""
        return self.table.scan(kind, [file for file in self.table.live_files() if file.kind == kind])

    def sessions(self, sources: Collection[Source]) -> dict[int, StoredSession]:
        if not sources:
            return {}
        self.table.refresh()
        return self._sessions(sources)

    def _sessions(self, sources: Collection[Source]) -> dict[int, StoredSession]:
        with storage_errors(self.table.location):
            return find_sessions(self.scan("session"), sources)

    def owns(self, lane: str) -> bool:
        """Whether nobody has claimed the lane since this store did."""
        self.table.refresh()
        return lane in self._versions and self._versions[lane] == self.table.transaction_version(lane)

    def read_checkpoint(self, lane: str) -> tuple[int | None, bytes]:
        """The lane's version and its checkpoint, which has no facts for a lane that has had no work."""
        missing = None
        while True:
            self.table.refresh()
            if (version := self.table.transaction_version(lane)) is None:
                return None, Checkpoint({}, {}).encode()
            with storage_errors(self.table.location):
                try:
                    return version, self.table.files.read(_checkpoint_path(lane, version))
                except FileNotFoundError:
                    # Its owner removes it after the next commit.
                    if missing == version:
                        path = self.table.files.address(_checkpoint_path(lane, version))
                        raise FleetprofError(
                            f"checkpoint {path} is missing: restore it from a backup"
                        ) from None
                    missing = version

    def claim(self, lanes: Collection[str]) -> dict[str, Checkpoint | None]:
        """Takes the lanes over, so that their former owners' next commits fail, and gives their state."""
        contents: dict[str, bytes] = {}
        checkpoints: dict[str, Checkpoint | None] = {}
        unread = set(lanes)
        while unread:
            for lane in unread:
                self._versions[lane], contents[lane] = self.read_checkpoint(lane)
                checkpoint = Checkpoint.decode(contents[lane], f"of {lane} in {self.table.location}")
                checkpoints[lane] = checkpoint if checkpoint.facts else None
            try:
                self.commit(Commit({}, contents))
                unread = set()
            except ConflictError as conflict:
                unread = conflict.lanes
        for lane in lanes:
            self._discard_strays(lane)
        return checkpoints

    def commit(self, commit: Commit) -> None:
        """Makes the rows and the lanes' checkpoints visible together, or neither.

        After StoreUnavailableError, call it again with the same object.
        """
        table = self.table
        table.refresh()
        if not self._has_landed(commit):
            self._stage(commit)

            def needed() -> bool:
                if self._has_landed(commit):
                    return False
                lost = [
                    name
                    for name in commit.versions
                    if table.transaction_version(name) != self._versions[name]
                ]
                stored = self._sessions(commit.new_sources) if commit.new_sources and not lost else {}
                if lost or stored:
                    raise ConflictError(lost, stored)
                return True

            # After a conflict the files stay for the sweep: a rival may have built on this very commit.
            table.commit(needed, add=list(commit.files.values()), versions=commit.versions)
        replaced = [(lane, self._versions[lane]) for lane in commit.versions]
        self._versions |= commit.versions
        table.files.discard([_checkpoint_path(lane, version) for lane, version in replaced if version])

    def _has_landed(self, commit: Commit) -> bool:
        if commit.versions:
            return any(self.table.transaction_version(lane) == v for lane, v in commit.versions.items())
        paths = {file.path for file in commit.files.values()}
        return bool(paths) and any(file.path in paths for file in self.table.live_files())

    def _stage(self, commit: Commit) -> None:
        """Writes the commit's files. A repeat keeps the names, so a full disk does not fill with copies."""
        if not commit.versions:
            for lane in commit.checkpoints:
                count = ((self._versions[lane] or 0) >> _RANDOM_BITS) + 1
                commit.versions[lane] = count << _RANDOM_BITS | secrets.randbits(_RANDOM_BITS)
        with storage_errors(self.table.location):
            for lane, content in commit.checkpoints.items():
                self.table.files.write(_checkpoint_path(lane, commit.versions[lane]), content)
        for kind, rows in commit.results.items():
            earlier = commit.files.get(kind)
            commit.files[kind] = (
                self.table.rewrite_file(earlier, rows)
                if earlier
                else self.table.write_file(kind, rows, today(), commit.shard)
            )

    def _discard_strays(self, lane: str) -> None:
        """Removes what owners that died or lost the lane left behind."""
        version = self._versions[lane] or 0
        current, later = (
            _checkpoint_path(lane, version),
            _checkpoint_path(lane, version | (1 << _RANDOM_BITS) - 1),
        )
        with storage_errors(self.table.location):
            paths = self.table.files.names(current.rpartition("/")[0])
        self.table.files.discard([path for path in paths if path != current and path <= later])


def _checkpoint_path(lane: str, version: int) -> str:
    return f"_checkpoints/{lane}/{version:020}"
