"""What the watcher of one folder remembers across restarts, in one SQLite file."""

import hashlib
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import orjson

from fleetprof.broker.sender import Message
from fleetprof.errors import FleetprofError

FORMAT_VERSION = 1

# `outbox` holds the frames that `tail` has moved past and that Kafka has not acknowledged.
_SETUP = f"""
BEGIN;
CREATE TABLE captures (path BLOB PRIMARY KEY, entry BLOB NOT NULL);
CREATE TABLE tail (id INTEGER PRIMARY KEY, position BLOB NOT NULL);
CREATE TABLE outbox (id INTEGER PRIMARY KEY, topic TEXT NOT NULL, key BLOB, value BLOB NOT NULL);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


@dataclass
class Entry:
    # `whole`: all of it is delivered. `settled`: there is nothing more to do unless it changes.
    outcome: Literal["whole", "settled", "deleting"]
    fingerprint: str
    # When the newest of its files last changed.
    changed_ns: int
    # For each session and device that was delivered: its reading, and how many records it had.
    sent: dict[str, list[Any]] = field(default_factory=dict)
    # What has been reported, which is not said again while it stays true.
    reported: list[str] = field(default_factory=list)


def short_hash(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=8).hexdigest()


class WatchState:
    """It stays locked while it is open, so that two watchers cannot share it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._errors_named():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._db = sqlite3.connect(path, timeout=0)
            self._db.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;")
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise FleetprofError(
                    f"state file {path} has format version {version}, and this release reads "
                    f"{FORMAT_VERSION}: upgrade fleetprof"
                )
            if not version:
                self._db.executescript(_SETUP)
            rows = self._db.execute("SELECT path, entry FROM captures")
            self.entries = {os.fsdecode(name): Entry(**orjson.loads(entry)) for name, entry in rows}

    @contextmanager
    def _errors_named(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            busy = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
            cause = "another collector is watching the same folder" if busy else error
            raise FleetprofError(f"state file {self.path}: {cause}") from error

    def remember(self, entries: Mapping[str, Entry]) -> None:
        rows = [(os.fsencode(name), orjson.dumps(entry)) for name, entry in entries.items()]
        with self._errors_named(), self._db:
            self._db.executemany("INSERT OR REPLACE INTO captures VALUES (?, ?)", rows)
        self.entries.update(entries)

    def forget(self, names: Sequence[str]) -> None:
        with self._errors_named(), self._db:
            self._db.executemany("DELETE FROM captures WHERE path = ?", [(os.fsencode(n),) for n in names])
        for name in names:
            del self.entries[name]

    def position(self) -> dict[str, Any]:
        with self._errors_named():
            row = self._db.execute("SELECT position FROM tail").fetchone()
        return dict(orjson.loads(row[0])) if row else {}

    def advance(self, position: dict[str, Any], messages: Sequence[Message]) -> None:
        """Both or neither, so that a restart sends the very same frames and then carries on after them."""
        with self._errors_named(), self._db:
            self._db.execute("INSERT OR REPLACE INTO tail VALUES (0, ?)", [orjson.dumps(position)])
            rows = [(message.topic, message.key, message.value) for message in messages]
            self._db.executemany("INSERT INTO outbox (topic, key, value) VALUES (?, ?, ?)", rows)

    def outbox(self) -> list[Message]:
        with self._errors_named():
            return [
                Message(*row) for row in self._db.execute("SELECT topic, key, value FROM outbox ORDER BY id")
            ]

    def clear_outbox(self) -> None:
        with self._errors_named(), self._db:
            self._db.execute("DELETE FROM outbox")

    def close(self) -> None:
        self._db.close()
