"""The store's files, in a local folder or on S3-compatible storage."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import obstore
from deltalake.exceptions import DeltaError
from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store
from polars.exceptions import ComputeError

from fleetprof.errors import FleetprofError


class StoreUnavailableError(FleetprofError):
    """The store cannot be read or written just now. Nothing is lost by trying again."""


@contextmanager
def storage_errors(location: str) -> Iterator[None]:
    try:
        yield
    except (OSError, BaseError, DeltaError, ComputeError) as error:
        raise StoreUnavailableError(f"store {location}: {str(error).splitlines()[0]:.300}") from error


class Files:
    def __init__(self, location: str, create: bool) -> None:
        self._folder: Path | None = None
        self._objects: LocalStore | S3Store
        if location.startswith("s3://"):
            if "@" in location or "?" in location:
                raise FleetprofError("a store's address cannot hold credentials: use the AWS_* variables")
            self.root = location.rstrip("/")
            self._objects = S3Store.from_url(self.root)
        elif "://" in location:
            raise FleetprofError(f"a store is a folder or an s3:// address, not {location.split(':')[0]}://")
        else:
            self._folder = Path(location).expanduser().resolve()
            if not create and not self._folder.is_dir():
                raise FleetprofError(f"there is no store at {location}")
            self.root = str(self._folder)
            self._objects = LocalStore(self._folder, mkdir=create)

    def address(self, path: str) -> str:
        return f"{self.root}/{path}"

    def read(self, path: str) -> bytes:
        return bytes(obstore.get(self._objects, path).bytes())

    def write(self, path: str, content: bytes) -> None:
        """The file appears whole or not at all."""
        obstore.put(self._objects, path, content)
        # A rival that has taken the lane may remove it at once. The commit then fails on the fence.
        with suppress(FileNotFoundError):
            self.sync(path)

    def sync(self, path: str) -> None:
        """Makes a local file outlive a power cut."""
        if self._folder:
            for part in (self._folder / path, (self._folder / path).parent):
                descriptor = os.open(part, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def names(self, folder: str) -> list[str]:
        """The paths of the files and folders directly inside."""
        listing = obstore.list_with_delimiter(self._objects, folder or None)
        return [*listing["common_prefixes"], *(item["path"] for item in listing["objects"])]

    def discard(self, paths: list[str]) -> None:
        """Removes files that nothing needs. One that stays is tidied away later."""
        for path in paths:
            with suppress(OSError, BaseError):
                obstore.delete(self._objects, path)
