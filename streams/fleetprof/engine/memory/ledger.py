"""One source's ledger: its blocks, its usage, and who held what at the peak."""

from dataclasses import dataclass

import numpy as np

from fleetprof.engine.arrays import Array, Columns
from fleetprof.engine.memory.blocks import NO_BLOCKS, Blocks, lifetimes
from fleetprof.engine.memory.coverage import uncovered
from fleetprof.engine.memory.tags import Layer, Tags
from fleetprof.records.memory_rows import LEDGER_COUNTS

# For each tag, its live blocks and their bytes.
NO_HOLDINGS = Columns.empty(blocks="i8", bytes="i8")


@dataclass
class Standing:
    """Events are numbered as they are taken, and time never runs backwards among them."""

    events: int = 0
    time_ns: int = 0
    live_bytes: int = 0
    peak_bytes: int = -1
    peak_ns: int = 0
    # Whether blocks may exist that the ledger does not know.
    incomplete: bool = False
    # The number of the first event after the latest loss. What came before proves nothing about later ones.
    unbroken_from: int = 0


class Ledger:
    def __init__(self, tags: Tags, standing: Standing) -> None:
        self.tags = tags
        self.standing = standing
        self.layers: dict[int, Blocks] = {}
        self.holdings = NO_HOLDINGS
        # Set while a new peak has yet to be reported.
        self.holdings_at_peak: Columns | None = None

    def __len__(self) -> int:
        return sum(len(blocks.held) for blocks in self.layers.values())

    def live_blocks(self) -> Columns:
        return Columns.concat([NO_BLOCKS, *(blocks.live() for blocks in self.layers.values())])

    def note_loss(self) -> None:
        self.standing.incomplete, self.standing.unbroken_from = True, self.standing.events

    def are_overtaken(self, events: Columns) -> Array:
        """For events that come late: whether a later one has already settled their address."""
        layers, overtaken = self.tags.layers[events["tag"]], np.zeros(len(events), bool)
        for layer, blocks in self.layers.items():
            overtaken |= (layers == layer) & blocks.has_later_event(events)
        return overtaken & ~events["access"]

    def take(self, events: Columns) -> Columns:
        """Takes events in order. Gives each its time, the usage after it, and a flag for every count."""
        standing, count = self.standing, len(events)
        events = events.adding(number=np.arange(standing.events, standing.events + count))
        incomplete = np.logical_or.accumulate(events["midway"]) | standing.incomplete
        flags = {name: np.zeros(count, bool) for name in LEDGER_COUNTS}
        # What each event adds to its block's tag.
        change = Columns(tag=events["tag"].copy(), blocks=np.zeros(count, "i8"), bytes=np.zeros(count, "i8"))
        layers, applied = np.where(events["access"], -1, self.tags.layers[events["tag"]]), []
        for layer in np.flatnonzero(np.bincount(layers + 1)[1:]).tolist():
            own = Columns.concat([NO_BLOCKS, events]).where(layers == layer)
            applied.append(self.layers.setdefault(layer, Blocks()).apply(own))
            self._judge(applied[-1], incomplete, flags, change)
        if events["access"].any():
            outside = np.zeros(count, bool)
            held, passing = [blocks.held for blocks in self.layers.values()], list(map(lifetimes, applied))
            missed = uncovered(events.where(events["access"]), held, passing, standing.events)
            outside[missed - standing.events] = True
            flags |= {
                "accesses": events["access"],
                "outside_accesses": outside & ~incomplete,
                "unknown_accesses": outside & incomplete,
            }

        times = np.maximum(np.maximum.accumulate(events["time_ns"]), standing.time_ns)
        usage = standing.live_bytes + np.cumsum(change["bytes"] * (layers == Layer.RUNTIME))
        if usage[top := int(usage.argmax())] > standing.peak_bytes:
            standing.peak_bytes, standing.peak_ns = int(usage[top]), int(times[top])
            self.holdings_at_peak = self._holdings_after(change.take(slice(top + 1)))
        self.holdings = self._holdings_after(change)
        standing.events += count
        standing.time_ns, standing.live_bytes = int(times[-1]), int(usage[-1])
        standing.incomplete = bool(incomplete[-1])
        return Columns(time_ns=times, sequence=events["number"], usage=usage, incomplete=incomplete, **flags)

    def _judge(self, applied: Columns, incomplete: Array, flags: dict[str, Array], change: Columns) -> None:
        rows, mallocs, changes = applied["number"] - self.standing.events, applied["live"], applied["changes"]
        repeats = ~changes & (applied["before"] >= self.standing.unbroken_from)
        strays = ~changes & ~mallocs
        illegal = strays & (repeats | ~incomplete[rows])
        verdicts = {
            "mallocs": changes & mallocs,
            "frees": changes & ~mallocs,
            "double_mallocs": repeats & mallocs,
            "double_frees": repeats & ~mallocs,
            "illegal_frees": illegal,
            "unknown_frees": strays & ~illegal,
        }
        for name, verdict in verdicts.items():
            flags[name][rows[verdict]] = True
        steps = np.where(mallocs, 1, -1) * changes
        change["tag"][rows], change["blocks"][rows] = applied["tag"], steps
        change["bytes"][rows] = steps * applied["size"]

    def _holdings_after(self, change: Columns) -> Columns:
        sums = {name: np.zeros(len(self.tags), "i8") for name in NO_HOLDINGS.arrays}
        for name, values in sums.items():
            values[: len(self.holdings)] = self.holdings[name]
            np.add.at(values, change["tag"], change[name])
        return Columns(**sums)

    def restore(self, held: Columns) -> None:
        self.layers = {
            layer: Blocks(Columns.concat([NO_BLOCKS, part])) for layer, part in held.by_run("layer")
        }
        self._recount()

    def drop_oldest(self, count: int, live: bool) -> None:
        """Forgets this many of the live blocks, which leaves the ledger incomplete, or of the freed ones."""
        ages = [blocks.held["number"][blocks.held["live"] == live] for blocks in self.layers.values()]
        newest_dropped = np.partition(np.concatenate(ages), count - 1)[count - 1]
        for blocks in self.layers.values():
            held = blocks.held
            blocks.held = held.where((held["live"] != live) | (held["number"] > newest_dropped))
        if live:
            self.standing.incomplete = True
            self._recount()

    def _recount(self) -> None:
        blocks, self.holdings = self.live_blocks(), NO_HOLDINGS
        ones = np.ones(len(blocks), "i8")
        self.holdings = self._holdings_after(Columns(tag=blocks["tag"], blocks=ones, bytes=blocks["size"]))
        self.standing.live_bytes = int(self.holdings["bytes"][self.tags.layers == Layer.RUNTIME].sum())
