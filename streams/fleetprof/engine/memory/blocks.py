"""One layer's blocks, and what a batch of mallocs and frees does to them."""

import numpy as np

from fleetprof.engine.arrays import Array, Columns, find, starts_run

# `number` and `time_ns` are of the address's last event. A freed block stays, to show a second free.
NO_BLOCKS = Columns.empty(address="u8", size="i8", tag="i4", live="?", number="i8", time_ns="i8")
NEVER = np.iinfo("i8").max


class Blocks:
    def __init__(self, held: Columns = NO_BLOCKS) -> None:
        # Sorted by address.
        self.held = held

    def live(self) -> Columns:
        return self.held.where(self.held["live"])

    def has_later_event(self, events: Columns) -> Array:
        places, found = find(self.held["address"], events["address"])
        found[found] = self.held["time_ns"][places[found]] > events["time_ns"][found]
        return found

    def apply(self, events: Columns) -> Columns:
        """Takes events in the layout of blocks, where `live` marks a malloc. Returns them by address.

        There `size` and `tag` are those of the block that the event met or made, `born` is the number of its
        malloc (-1 before this batch), `before` the number of the address's previous event (-1 for none),
        `changes` whether the event took effect, and `last` whether it is the address's last.
        """
        events = events.take(np.argsort(events["address"], kind="stable"))
        first = starts_run(events["address"])
        places, found = find(self.held["address"], events["address"][first])
        places, known = places[found], np.flatnonzero(first)[found]

        def previous(name: str, absent: int) -> Array:
            values = np.roll(events[name], 1)
            values[first] = absent
            values[known] = self.held[name][places]
            return values

        # A malloc leaves the address live and a free leaves it free, whether or not either was legal.
        changes = events["live"] != previous("live", False)
        makes = changes & events["live"]
        maker = np.maximum.accumulate(np.where(makes | first, np.arange(len(events)), 0))
        inherits = ~makes[known]
        for name in ("size", "tag"):
            events[name][known[inherits]] = self.held[name][places[inherits]]
        events = events.adding(
            size=events["size"][maker],
            tag=events["tag"][maker],
            born=np.where(makes, events["number"], -1)[maker],
            before=previous("number", -1),
            changes=changes,
            last=np.roll(first, -1),
        )
        self._store(events, np.flatnonzero(events["last"]), found, places)
        return events

    def _store(self, events: Columns, rows: Array, found: Array, places: Array) -> None:
        for name, array in self.held.arrays.items():
            array[places] = events[name][rows[found]]
        if len(new := rows[~found]):
            gaps = np.searchsorted(self.held["address"], events["address"][new]) + np.arange(len(new))
            kept = np.ones(len(self.held) + len(new), bool)
            kept[gaps] = False
            grown = {name: np.empty(len(kept), array.dtype) for name, array in self.held.arrays.items()}
            for name, array in grown.items():
                array[kept], array[gaps] = self.held[name], events[name][new]
            self.held = Columns(**grown)


def lifetimes(applied: Columns) -> Columns:
    """Each block that the batch touched, with the numbers of the events that it lived between."""
    blocks = applied.where(np.where(applied["live"], applied["last"], applied["changes"]))
    return blocks.adding(died=np.where(blocks["live"], NEVER, blocks["number"]))
