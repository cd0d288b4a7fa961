"""Frames that wait on disk for Kafka, in one SQLite file that survives restarts."""

import hashlib
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from fleetprof.broker.sender import Message
from fleetprof.broker.settings import KafkaSettings
from fleetprof.errors import FleetprofError
from fleetprof.records.frame import Frame, decode_frame, encode_frame

FORMAT_VERSION = 1
DEFAULT_CAP_BYTES = 2**30

# `mark` is set on the notices of dropped frames: one for each source and topic.
_SETUP = f"""
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS frames (
    id INTEGER PRIMARY KEY AUTOINCREMENT, topic TEXT NOT NULL, key BLOB, mark TEXT UNIQUE, value BLOB NOT NULL
);
PRAGMA user_version = {FORMAT_VERSION};
"""


def state_home() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "fleetprof"


def default_folder(settings: KafkaSettings) -> Path:
    """One for each destination, so that frames never go to another cluster than they were meant for."""
    destination = f"{sorted(settings.addresses)} {settings.topic_prefix}".encode()
    return state_home() / "spool" / hashlib.blake2b(destination, digest_size=6).hexdigest()


class Spool:
    """The file appears with the first frame. Processes may share it: at worst a frame is sent twice."""

    def __init__(self, folder: Path, cap_bytes: int = DEFAULT_CAP_BYTES) -> None:
        self.path = folder / "spool.db"
        self._cap_bytes = cap_bytes
        self._db: sqlite3.Connection | None = None

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self._db = self._db or self._open()
            with self._db:
                yield self._db
        except (sqlite3.Error, OSError) as error:
            raise FleetprofError(f"spool {self.path}: {error}") from error

    def _open(self) -> sqlite3.Connection:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        db = sqlite3.connect(self.path, timeout=60, check_same_thread=False)
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            db.close()
            raise FleetprofError(
                f"spool {self.path} has format version {version}, and this release reads {FORMAT_VERSION}: "
                "upgrade fleetprof"
            )
        if not version:
            db.executescript(_SETUP)
        return db

    def __len__(self) -> int:
        if not self._db and not self.path.exists():
            return 0
        with self._transaction() as db:
            return int(db.execute("SELECT count(*) FROM frames").fetchone()[0])

    def add(self, messages: Sequence[Message]) -> int:
        """Returns how many records were dropped for want of room.

        A dropped frame leaves a small notice of how far its source had got, so that workers count it as lost.
        """
        dropped = 0
        with self._transaction() as db:
            (size,) = db.execute(
                "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            ).fetchone()
            for message in messages:
                mark, value = None, message.value
                if size + len(value) <= self._cap_bytes:
                    size += len(value)
                elif len((frame := decode_frame(value)).records):
                    dropped += frame.size
                    notice = Frame(frame.source, frame.topic, session=frame.session, reading=frame.reading)
                    notice.first = frame.first + frame.size
                    mark, value = f"{frame.source.id} {frame.topic}", encode_frame(notice)
                row = (message.topic, message.key, mark, value)
                db.execute("INSERT OR REPLACE INTO frames (topic, key, mark, value) VALUES (?, ?, ?, ?)", row)
        return dropped

    def oldest(self, most_bytes: int) -> dict[int, Message]:
        messages = {}
        with self._transaction() as db:
            rows = db.execute("SELECT id, topic, key, value FROM frames ORDER BY id")
            for number, topic, key, value in rows:
                messages[number] = Message(topic, key, value)
                if (most_bytes := most_bytes - len(value)) <= 0:
                    break
            rows.close()
        return messages

    def remove(self, numbers: Sequence[int]) -> None:
        with self._transaction() as db:
            db.executemany("DELETE FROM frames WHERE id = ?", [(number,) for number in numbers])

    def close(self) -> None:
        if self._db:
            self._db.close()
