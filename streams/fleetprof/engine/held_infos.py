"""Task infos that wait for executions still to come."""

from collections.abc import Callable

import numpy as np

from fleetprof.engine.arrays import Array, Columns, comes_first, find
from fleetprof.engine.limits import Limits
from fleetprof.engine.tally import Tally

GONE = -1
# `uses` stops counting at 2. `stamp` is how many infos its source had sent when it was last needed.
_EMPTY = Columns.empty(key="u8", description="i4", slot="i4", reusable="?", uses="u1", stamp="u4")

# The order of eviction.
_SPENT, _USED_ONCE_IN_GRAPH, _UNUSED, _REPLAYED = range(4)


class HeldInfos:
    """Runs sorted by key, each far smaller than the one before, so that adding never copies them all.

    A key is live in one run at most. Removing an info marks its description GONE, and merging drops it.
    """

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._runs: list[Columns] = []
        self._sent_by_slot: Array = np.zeros(0, "u4")

    def __len__(self) -> int:
        return sum(int(np.count_nonzero(run["description"] != GONE)) for run in self._runs)

    def note_arrivals(self, slots: Array) -> None:
        sent = np.bincount(slots, minlength=len(self._sent_by_slot)).astype("u4")
        sent[: len(self._sent_by_slot)] += self._sent_by_slot
        self._sent_by_slot = sent

    def use(self, keys: Array) -> Array:
        """The description for each execution in turn, or GONE where nothing is held for it."""
        descriptions = np.full(len(keys), GONE, "i4")
        for run in self._runs:
            takers, places = _live(run, keys)
            single = ~run["reusable"][places]
            if single.any():
                served = np.ones(len(places), bool)
                served[single] = comes_first(places[single])
                takers, places, single = takers[served], places[served], single[served]
            descriptions[takers] = run["description"][places]
            young = places[run["uses"][places] < 2]
            if len(young):
                young, counts = np.unique(young, return_counts=True)
                self._tally.add_each(run["slot"][young[run["uses"][young] == 0]], "task_info", "used")
                run["uses"][young] = np.minimum(run["uses"][young] + counts, 2)
            run["stamp"][places] = self._sent_by_slot[run["slot"][places]]
            run["description"][places[single]] = GONE
        return descriptions

    def replace(self, keys: Array, infos: Columns) -> None:
        """Drops what is held for these distinct keys, and holds the infos, which are sorted by key."""
        for run in self._runs:
            self._remove(run, _live(run, keys)[1], "it never ran")
        if len(infos):
            self._runs.append(Columns.concat([_EMPTY, infos.adding(stamp=self._sent_by_slot[infos["slot"]])]))
        while len(self._runs) > 1 and len(self._runs[-2]) < 4 * len(self._runs[-1]):
            self._runs[-2:] = [_merge(self._runs[-2:])]
        self._runs = [run for run in self._runs if len(run)]

    def drop_sessions(self, slots: list[int]) -> None:
        self._drop(lambda run: np.isin(run["slot"], slots), "it never ran")

    def _drop(self, doomed: Callable[[Columns], Array], reason: str) -> None:
        for run in self._runs:
            self._remove(run, np.flatnonzero(doomed(run) & (run["description"] != GONE)), reason)
        self._runs = [kept for run in self._runs if len(kept := run.where(run["description"] != GONE))]

    def _remove(self, run: Columns, places: Array, reason: str) -> None:
        self._tally.add_each(run["slot"][places[run["uses"][places] == 0]], "task_info", "unmatched", reason)
        run["description"][places] = GONE

    def enforce(self, limits: Limits, in_graph: Array, silent: Callable[[], list[int]]) -> None:
        """Evicts well below a cap that is passed, so that the next passes need not."""
        if sum(map(len, self._runs)) <= min(limits.spent_infos, limits.held_infos):
            return
        used_once = sum(np.count_nonzero(self._classes(run, in_graph) == _SPENT) for run in self._runs)
        if used_once > limits.spent_infos:
            self.evict(int(used_once) - limits.spent_infos // 2, in_graph, [])
        if (held := len(self)) > limits.held_infos:
            self.evict(held - limits.held_infos * 3 // 4, in_graph, silent())

    @staticmethod
    def _classes(run: Columns, in_graph: Array) -> Array:
        classes = np.array([_UNUSED, _SPENT, _REPLAYED], "i1")[run["uses"]]
        classes[(classes == _SPENT) & in_graph[run["description"]]] = _USED_ONCE_IN_GRAPH
        classes[run["description"] == GONE] = _REPLAYED
        return classes

    def evict(self, count: int, in_graph: Array, silent: list[int]) -> None:
        """Silent sessions' go first, then by class, then those that their own source has most outrun.

        So a busy eager device cannot push out the graph of a quiet neighbour.
        """
        run = self.merged()
        worth = self._classes(run, in_graph).astype("i8")
        worth[np.isin(run["slot"], silent)] = _SPENT - 1
        worth = (worth << 32) - (self._sent_by_slot[run["slot"]] - run["stamp"])
        doomed = np.zeros(len(run), bool)
        doomed[np.argpartition(worth, count - 1)[:count]] = True
        self._drop(lambda _: doomed, "evicted at the cap on held task infos")

    def merged(self) -> Columns:
        """All live infos, as the one run that now holds them."""
        merged = _merge(self._runs)
        self._runs = [merged] if len(merged) else []
        return merged

    def save(self) -> Columns:
        held = self.merged()
        return held.adding(stamp=self._sent_by_slot[held["slot"]] - held["stamp"])

    def restore(self, held: Columns) -> None:
        """`save` stores ages, which unsigned wrap-around turns back into stamps against a count of 0."""
        self._sent_by_slot = np.zeros(held["slot"].max(initial=-1) + 1, "u4")
        self._runs = [held.adding(stamp=-held["stamp"])] if len(held) else []


def _live(run: Columns, keys: Array) -> tuple[Array, Array]:
    """Which keys the run holds, and where."""
    places, found = find(run["key"], keys)
    hits = np.flatnonzero(found & (run["description"][places] != GONE))
    return hits, places[hits]


def _merge(runs: list[Columns]) -> Columns:
    live = Columns.concat([_EMPTY, *(run.where(run["description"] != GONE) for run in runs)])
    return live.take(np.argsort(live["key"], kind="stable")) if len(runs) > 1 else live
