"""What the user should know about one decoding, each thing said once."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import SupportsInt

from fleetprof.errors import BadInputError
from fleetprof.sources.context import MAX_PROBLEMS_A_FILE, Context
from fleetprof.sources.folders import EXPORT_IT


@dataclass
class Remarks:
    # What the result lacks, and an export may have.
    gaps: set[str] = field(default_factory=set)
    # What is decoded by rules that no real capture has confirmed, so that an export is safer.
    unconfirmed: set[str] = field(default_factory=set)
    # What an export would lack too, and how much of it.
    losses: Counter[str] = field(default_factory=Counter)

    def count(self, what: str, amount: SupportsInt) -> None:
        self.losses[what] += int(amount)

    def defer_to_export(self, context: Context) -> None:
        """Raises IncompleteError if another copy of the run may be better."""
        if self.gaps or self.unconfirmed:
            context.prefer_another_copy(_listed(self.gaps) or self._caveat)

    def report(self, capture: Path, context: Context) -> None:
        self.defer_to_export(context)
        if self.gaps:
            context.reject(capture, f"the result is incomplete: {_listed(self.gaps)}; {EXPORT_IT}")
        if self.unconfirmed:
            context.note(capture, self._caveat)
        for what, amount in sorted((+self.losses).items()):
            context.note(capture, f"{what}: {amount:,}")

    def refusal(self, cause: str) -> BadInputError:
        return BadInputError(f"{cause}: {_listed(self.gaps)}" if self.gaps else cause)

    @property
    def _caveat(self) -> str:
        return f"the decoding of {' and '.join(sorted(self.unconfirmed))} was never checked on a real capture"


def _listed(causes: set[str]) -> str:
    more = len(causes) - MAX_PROBLEMS_A_FILE
    return "; ".join(sorted(causes)[:MAX_PROBLEMS_A_FILE]) + (f"; and {more:,} more" if more > 0 else "")
