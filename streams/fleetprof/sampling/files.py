"""The files that sampling writes, and the room that they take."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

DEFAULT_STORAGE_LIMIT = "4096MB"
MIN_FREE_BYTES = 2**30


def write_json(path: Path, content: Any, modified: float | None = None) -> None:
    """A reader sees the old file or the new one, never a part."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        draft.write_text(json.dumps(content))
        if modified is not None:
            os.utime(draft, (modified, modified))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def why_no_room(folder: Path, limit_bytes: int) -> str | None:
    """None while this folder may take another window."""
    held = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            # A collector may be deleting it.
            with suppress(FileNotFoundError):
                held += Path(parent, name).lstat().st_size
    if held >= limit_bytes:
        return (
            f"{folder} holds {held >> 20:,} MB, and the storage limit is {limit_bytes >> 20:,} MB. "
            "Run `fleetprof collect --watch --delete` on it"
        )
    if (free := shutil.disk_usage(folder).free) < MIN_FREE_BYTES:
        return f"the disk of {folder} has only {free >> 20:,} MB free"
    return None
