"""What one engine may hold. A worker runs one engine for each partition number."""

import sys
from dataclasses import dataclass, fields


@dataclass(frozen=True)
class Limits:
    sessions: int = 50_000
    held_infos: int = 2_000_000
    # Among those, the ones that were used once and show no sign of belonging to a graph.
    spent_infos: int = 500_000
    description_bytes: int = 64 * 2**20
    waiting_tasks: int = 500_000
    tasks_awaiting_pmu: int = 1_000_000
    waiting_pmu: int = 250_000
    busy_intervals: int = 250_000
    busy_intervals_a_source: int = 20_000
    # Separate holes in one source's record numbers on one topic.
    gaps: int = 10_000
    live_blocks: int = 4_000_000
    # Remembered only to tell a double free from other illegal frees.
    freed_blocks: int = 500_000
    # One source's distinct origins, purposes and owners.
    ledger_tags: int = 2_000
    # What one source's snapshots list by name.
    memory_holders: int = 100
    memory_ranges: int = 1_000
    # How long the ledger of an ended JSON session waits for more events.
    ledger_seconds: int = 3600
    wait_seconds: int = 300
    forget_seconds: int = 7 * 24 * 3600

    @classmethod
    def none(cls) -> "Limits":
        """For finished files, whose size is already the bound."""
        return cls(**dict.fromkeys((limit.name for limit in fields(cls)), sys.maxsize))
