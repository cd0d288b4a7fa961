"""The Delta table: its layout, its data files, and commits that see every commit before them."""

import io
import random
import re
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import orjson
import polars as pl
from deltalake import CommitProperties, DeltaTable, Transaction
from deltalake.exceptions import CommitFailedError, TableNotFoundError
from deltalake.transaction import AddAction, RemoveAction

from fleetprof.errors import FleetprofError
from fleetprof.records.results import ROW_SCHEMAS
from fleetprof.store.files import Files, StoreUnavailableError, storage_errors

FORMAT_VERSION = 1
RETENTION_DAYS = "retentionDays"
DEFAULT_RETENTION_DAYS = 30

_FORMAT_PROPERTY = "fleetprof.formatVersion"
_PROPERTIES = {
    _FORMAT_PROPERTY: str(FORMAT_VERSION),
    f"fleetprof.{RETENTION_DAYS}": str(DEFAULT_RETENTION_DAYS),
    # There is a commit every few seconds, so Delta's own 30 days of log would slow every one of them.
    "delta.logRetentionDuration": "interval 2 hours",
    "delta.deletedFileRetentionDuration": "interval 1 hours",
    "delta.checkpointInterval": "50",
}
_PARTITIONS = ["kind", "day"]
_SCHEMA = pl.Schema(
    [
        *((name, pl.String) for name in _PARTITIONS),
        *{n: t for s in ROW_SCHEMAS.values() for n, t in s.items()}.items(),
    ]
)
_ATTEMPTS = 40
# Uncommitted files are swept away after an hour, so a writer that stalls this long starts over.
_LATEST_COMMIT_SECONDS = 600

DATA_FILE = re.compile(
    r"kind=(?P<kind>[a-z_]+)/day=(?P<day>[\d-]{10})/s(?P<shard>\d+)-(?P<level>\d+|hourly)-[0-9a-f]{32}\.parquet"
)


@dataclass(frozen=True)
class DataFile:
    path: str
    kind: str
    # The UTC date on which its rows were first written. Retention goes by it, not by the rows' own times.
    day: str
    size: int
    rows: int
    written_ms: int


def today() -> str:
    return datetime.now(UTC).date().isoformat()


class Table:
    def __init__(self, location: str, create: bool = False) -> None:
        self.location = location
        with storage_errors(location):
            self.files = Files(location, create)
            self._delta = self._open(create)
        self._check_format()

    def _open(self, create: bool) -> DeltaTable:
        try:
            return DeltaTable(self.files.root)
        except TableNotFoundError:
            if not create:
                raise FleetprofError(f"there is no store at {self.location}") from None
        if set(self.files.names("")) - {"_delta_log", "lost+found"} and not DeltaTable.is_deltatable(
            self.files.root
        ):
            raise FleetprofError(f"{self.location} holds other files: give a store a new or empty folder")
        try:
            return DeltaTable.create(
                self.files.root,
                _SCHEMA.to_arrow(compat_level=pl.CompatLevel.oldest()),
                mode="ignore",
                partition_by=_PARTITIONS,
                configuration=_PROPERTIES,
                commit_properties=CommitProperties(max_commit_retries=0),
                raise_if_key_not_exists=False,
            )
        except CommitFailedError:
            # Another process has just made it.
            return DeltaTable(self.files.root)

    def _check_format(self) -> None:
        version = self._delta.metadata().configuration.get(_FORMAT_PROPERTY)
        if version is None:
            raise FleetprofError(f"{self.location} is a Delta table, but not a fleetprof store")
        if version != str(FORMAT_VERSION):
            raise FleetprofError(
                f"the store at {self.location} has format version {version}, and this release reads "
                f"{FORMAT_VERSION}: upgrade fleetprof. The store has not been changed"
            )

    def refresh(self) -> None:
        with storage_errors(self.location):
            self._delta.update_incremental()
        self._check_format()

    def setting(self, name: str) -> int | None:
        """Settings live in the table, so that all who write to it agree."""
        value = self._delta.metadata().configuration.get(f"fleetprof.{name}")
        return None if value is None else int(value)

    def change_setting(self, name: str, value: int) -> None:
        def attempt() -> None:
            if value != self.setting(name):
                strict = CommitProperties(max_commit_retries=0)
                self._delta.alter.set_table_properties(
                    {f"fleetprof.{name}": str(value)}, False, commit_properties=strict
                )

        self._until_uncontested(attempt)

    @property
    def retention_days(self) -> int:
        return self.setting(RETENTION_DAYS) or DEFAULT_RETENTION_DAYS

    def transaction_version(self, lane: str) -> int | None:
        with storage_errors(self.location):
            return self._delta.transaction_version(lane)

    def live_files(self) -> list[DataFile]:
        with storage_errors(self.location):
            actions = pl.DataFrame(self._delta.get_add_actions(flatten=True))
        if actions.is_empty():
            return []
        columns = (
            "path",
            "partition.kind",
            "partition.day",
            "size_bytes",
            "num_records",
            "modification_time",
        )
        return [DataFile(*row) for row in actions.select(columns).iter_rows()]

    def scan(self, kind: str, files: Sequence[DataFile]) -> pl.LazyFrame:
        if not files:
            return pl.LazyFrame(schema=ROW_SCHEMAS[kind])
        return pl.scan_parquet(
            [self.files.address(file.path) for file in files],
            schema=ROW_SCHEMAS[kind],
            hive_partitioning=False,
            glob=False,
            credential_provider=None,
            missing_columns="insert",
            extra_columns="ignore",
        )

    def write_file(self, kind: str, rows: pl.DataFrame, day: str, shard: int, level: str = "0") -> DataFile:
        """Writes a file that no reader sees until it is committed."""
        path = f"kind={kind}/day={day}/s{shard}-{level}-{uuid.uuid4().hex}.parquet"
        return self.rewrite_file(DataFile(path, kind, day, 0, rows.height, 0), rows)

    def rewrite_file(self, file: DataFile, rows: pl.DataFrame) -> DataFile:
        content, written_ms = io.BytesIO(), time.time_ns() // 10**6
        rows.write_parquet(content, compression="zstd", compression_level=1)
        with storage_errors(self.location):
            self.files.write(file.path, content.getvalue())
        return replace(file, size=content.tell(), written_ms=written_ms)

    def commit(
        self,
        needed: Callable[[], bool],
        add: Sequence[DataFile] = (),
        remove: Sequence[DataFile] = (),
        versions: dict[str, int] | None = None,
        same_data: bool = False,
    ) -> None:
        """Commits unless `needed` says no or raises. It is asked on the snapshot that is committed on."""
        now_ms = time.time_ns() // 10**6

        def partition(file: DataFile) -> dict[str, str | None]:
            return {"kind": file.kind, "day": file.day}

        actions: list[AddAction | RemoveAction] = [
            AddAction(
                f.path,
                f.size,
                partition(f),
                f.written_ms,
                not same_data,
                orjson.dumps({"numRecords": f.rows}).decode(),
            )
            for f in add
        ]
        actions += [RemoveAction(f.path, not same_data, now_ms, f.size, partition(f)) for f in remove]
        transactions = [Transaction(lane, version, now_ms) for lane, version in (versions or {}).items()]
        properties = CommitProperties(max_commit_retries=0, app_transactions=transactions)

        def attempt() -> None:
            if needed():
                if any(time.time() - file.written_ms / 1000 > _LATEST_COMMIT_SECONDS for file in add):
                    raise StoreUnavailableError(f"store {self.location}: the commit took too long")
                version = self._delta.version() + 1
                schema = self._delta.schema()
                self._delta.create_write_transaction(
                    actions, "append", schema, _PARTITIONS, commit_properties=properties
                )
                self.files.sync(f"_delta_log/{version:020}.json")

        self._until_uncontested(attempt)

    def _until_uncontested(self, attempt: Callable[[], None]) -> None:
        for tries in range(_ATTEMPTS):
            self.refresh()
            with storage_errors(self.location):
                try:
                    return attempt()
                except CommitFailedError as error:
                    cause = str(error)
            time.sleep(random.uniform(0, 0.01 * min(tries + 1, 10)))
        raise StoreUnavailableError(f"store {self.location}: cannot commit: {cause:.300}")

    def unreferenced_files(self) -> list[str]:
        """Data files that were replaced or never committed, over an hour ago. Other files are left alone."""
        with storage_errors(self.location):
            return [path for path in self._delta.vacuum(dry_run=True, full=True) if DATA_FILE.fullmatch(path)]
