"""Which `serve` of a store leads, and the little that the others need to know from it."""

import secrets
import time
from typing import Any

from fleetprof.store.checkpoint import Checkpoint
from fleetprof.store.files import StoreUnavailableError
from fleetprof.store.store import Commit, ConflictError, Store

_LANE = "findings-lead"
_RENEWALS_A_LEASE = 4


class Lease:
    """The lane's fence keeps two leaders from both committing. The time limit keeps them from duelling."""

    def __init__(self, location: str, seconds: float) -> None:
        self._location, self._seconds = location, seconds
        self._name = secrets.token_hex(8)
        self._store: Store | None = None
        self._renewed_at: float | None = None
        # The leader's notes, as last read or written.
        self.notes: dict[str, Any] = {}
        # Stays true while the store is away, since nobody else is known to lead.
        self.is_mine = False

    def look(self) -> None:
        """Renews the lease, takes it if it is free, or else reads its holder's notes."""
        if self._renewed_at is not None:
            is_fresh = 0 <= time.time() - self._renewed_at < self._seconds / _RENEWALS_A_LEASE
            if is_fresh or self.write(self.notes):
                return
        self._store = self._store or Store(self._location, create=True)
        facts = Checkpoint.decode(self._store.read_checkpoint(_LANE)[1], f"of {_LANE}").facts
        if self._learn(facts):
            # A rival may have come between the look and the claim.
            claimed = self._store.claim([_LANE])[_LANE]
            if self._learn(claimed.facts if claimed else {}):
                self.write(self.notes)

    def _learn(self, facts: dict[str, Any]) -> bool:
        """Takes the stored notes unless its own are newer, and tells whether the lease may be taken."""
        if facts.get("holder") != self._name or not self.is_mine:
            self.notes, self.is_mine = facts.get("notes", {}), False
        return not facts or facts["holder"] == self._name or facts["until"] < time.time()

    def write(self, notes: dict[str, Any], leaving: bool = False) -> bool:
        """False if another has claimed the lane. After that or a failure, `look` finds out who leads."""
        if not self._store:
            raise StoreUnavailableError(f"store {self._location}: not open yet")
        self.notes, self._renewed_at, now = notes, None, time.time()
        facts = {"holder": self._name, "until": 0 if leaving else now + self._seconds, "notes": notes}
        try:
            self._store.commit(Commit({}, {_LANE: Checkpoint(facts, {}).encode()}))
        except ConflictError:
            return False
        self.is_mine, self._renewed_at = not leaving, None if leaving else now
        return True
