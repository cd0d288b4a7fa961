"""Findings that a user has accepted. Each is a small file in the store, which every reader honours."""

import orjson

from fleetprof.errors import FleetprofError
from fleetprof.findings.finding import Finding
from fleetprof.store.files import storage_errors
from fleetprof.store.store import Store

_FOLDER = "_accepted"


def accept(store: Store, finding: Finding) -> None:
    if finding.state == "resolved":
        raise FleetprofError(f"finding {finding.id} is resolved, so there is nothing to accept")
    if finding.state == "open":
        with storage_errors(store.table.location):
            store.table.files.write(f"{_FOLDER}/{finding.id}.json", orjson.dumps(finding.to_json()))


class Acceptances:
    def __init__(self, store: Store) -> None:
        self._table = store.table
        self._by_path: dict[str, Finding] = {}

    def current(self) -> list[Finding]:
        """Each as it was when it was accepted."""
        with storage_errors(self._table.location):
            paths = [path for path in self._table.files.names(_FOLDER) if path.endswith(".json")]
            self._by_path = {path: self._by_path.get(path) or self._read(path) for path in paths}
        return list(self._by_path.values())

    def _read(self, path: str) -> Finding:
        try:
            return Finding(**orjson.loads(self._table.files.read(path)))
        except (orjson.JSONDecodeError, TypeError):
            raise FleetprofError(f"{self._table.files.address(path)} is damaged: remove it") from None
