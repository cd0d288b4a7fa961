"""Every source's ledger: hands out a pass's events, and keeps the whole within its limits."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from fleetprof.engine.arrays import Columns
from fleetprof.engine.limits import Limits
from fleetprof.engine.memory.blocks import NO_BLOCKS
from fleetprof.engine.memory.ledger import Ledger, Standing
from fleetprof.engine.memory.snapshots import Row, holder_rows, range_row
from fleetprof.engine.memory.tags import TAG_FIELDS, Tags
from fleetprof.engine.tally import Tally
from fleetprof.records.columns import distinct_rows

# A frame that does not follow on from the one before: its place in the pass, and whether it came late.
Break = tuple[int, bool]

_SAVED_BLOCKS = NO_BLOCKS.adding(slot=np.empty(0, "i4"), layer=np.empty(0, "i1"))


class Ledgers:
    def __init__(self, limits: Limits, tally: Tally) -> None:
        self._limits = limits
        self._tally = tally
        self.by_slot: dict[int, Ledger] = {}
        self._changed: set[int] = set()

    def of(self, slot: int) -> Ledger:
        if slot not in self.by_slot:
            self.by_slot[slot] = Ledger(Tags(self._limits.ledger_tags), Standing())
        return self.by_slot[slot]

    def take(self, rows: pl.DataFrame | None, breaks: Mapping[int, Sequence[Break]]) -> Iterator[Columns]:
        """Takes a pass's events, and yields what `Ledger.take` makes of them, with their slot."""
        by_slot = dict(self._numbered(rows)) if rows is not None and rows.height else {}
        for slot in by_slot.keys() | breaks.keys():
            ledger = self.of(slot)
            if (events := by_slot.get(slot)) is None:
                ledger.note_loss()
                continue
            self._changed.add(slot)
            own = breaks.get(slot, ())
            cuts = np.searchsorted(events["place"], [place for place, _ in own]).tolist()
            for number, (start, stop) in enumerate(pairwise([0, *cuts, len(events)])):
                part = events.take(slice(start, stop))
                if number:
                    ledger.note_loss()
                if number and own[number - 1][1]:
                    part = part.where(~ledger.are_overtaken(part))
                    cause = "they came after later events for their address"
                    self._tally.add(slot, "memory_event", "skipped", stop - start - len(part), cause)
                if len(part):
                    self._tally.add(slot, "memory_event", "used", len(part))
                    yield ledger.take(part).adding(slot=np.full(len(part), slot, "i4"))

    def _numbered(self, rows: pl.DataFrame) -> Iterator[tuple[int, Columns]]:
        """Each source's events, with numbers in place of their texts."""
        distinct, numbers = distinct_rows(rows.select("slot", *TAG_FIELDS))
        tags = np.concatenate(
            [
                self.of(slot).tags.numbers(own.select(TAG_FIELDS).rows())
                for (slot,), own in distinct.group_by("slot", maintain_order=True)
            ]
        )
        op = pl.col("op")
        events = rows.select(
            *("slot", "address", "size", "time_ns", "midway"),
            place=pl.col("order") // 2**32,
            live=op == "malloc",
            access=(op == "load") | (op == "store"),
        )
        return Columns.from_frame(events).adding(tag=tags[numbers.to_numpy()]).by_run("slot")

    def enforce_caps(self, ended: Collection[int]) -> None:
        """Ended sessions give way first, then the largest. A forgotten free only blurs `double_frees`."""
        sizes = {slot: len(ledger) for slot, ledger in self.by_slot.items()}
        live = {slot: int(ledger.holdings["blocks"].sum()) for slot, ledger in self.by_slot.items()}
        freed = {slot: sizes[slot] - live[slot] for slot in sizes}
        for counts, cap in ((freed, self._limits.freed_blocks), (live, self._limits.live_blocks)):
            if sum(counts.values()) <= cap:
                continue
            # Some room is made, so that the next pass need not do this again.
            surplus = sum(counts.values()) - cap * 7 // 8
            for _, _, slot in sorted((slot not in ended, -n, slot) for slot, n in counts.items() if n):
                if (count := min(surplus, counts[slot])) == 0:
                    break
                self.by_slot[slot].drop_oldest(count, live=counts is live)
                surplus -= count
                if counts is live and slot not in ended:
                    self._tally.add(slot, "memory_block", "lost", count, "the ledger was full")

    def snapshots(self) -> dict[str, list[Row]]:
        """Rows for the ledgers that have taken events since the last call."""
        holders, ranges = [], []
        for slot in self._changed:
            ledger = self.by_slot[slot]
            holders += [row | {"slot": slot} for row in holder_rows(ledger, self._limits.memory_holders)]
            ranges.append(range_row(ledger, self._limits.memory_ranges) | {"slot": slot})
            ledger.holdings_at_peak = None
        self._changed.clear()
        return {"memory_holder": holders, "memory_ranges": ranges}

    def save(self) -> tuple[list[Any], pl.DataFrame]:
        facts = [(slot, ledger.tags.all(), asdict(ledger.standing)) for slot, ledger in self.by_slot.items()]
        parts = [
            blocks.held.adding(slot=np.full(size, slot, "i4"), layer=np.full(size, layer, "i1")).to_frame()
            for slot, ledger in self.by_slot.items()
            for layer, blocks in ledger.layers.items()
            if (size := len(blocks.held))
        ]
        return facts, pl.concat([_SAVED_BLOCKS.to_frame(), *parts])

    def restore(self, facts: list[Any], blocks: pl.DataFrame) -> None:
        held = dict(Columns.from_frame(blocks).by_run("slot"))
        for slot, tags, standing in facts:
            ledger = Ledger(Tags(self._limits.ledger_tags, map(tuple, tags)), Standing(**standing))
            ledger.restore(held.get(slot, _SAVED_BLOCKS))
            self.by_slot[slot] = ledger
