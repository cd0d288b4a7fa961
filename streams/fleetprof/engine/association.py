"""Gives each execution its task info: the last for its key that came before it, else the first after."""

import numpy as np

from fleetprof.engine.arrays import Array, Columns, find, first_not_below, starts_run
from fleetprof.engine.held_infos import GONE, HeldInfos
from fleetprof.engine.tally import Tally

NO_INFOS = Columns.empty(key="u8", order="i8", slot="i4", reusable="?", description="i4")
EXECUTION = {
    "key": "u8",
    "slot": "i4",
    "start_ns": "i8",
    "end_ns": "i8",
    "stream": "u4",
    "task": "u4",
    "context": "u4",
}
NO_TASKS = Columns.empty(**EXECUTION, order="i8")


class Association:
    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self.held = HeldInfos(tally)
        self.waiting = Columns.empty(**EXECUTION, since="f8")

    def match(self, infos: Columns, tasks: Columns, clock: float) -> Columns:
        """The executions that now have a `description`. Both tables are in order of arrival."""
        self.held.note_arrivals(infos["slot"])
        infos = infos.take(np.argsort(infos["key"], kind="stable"))
        woken, woken_by = self._wake(infos)
        descriptions, chosen = self._choose(infos, tasks, woken_by)
        self._hold(infos, np.bincount(np.concatenate([woken_by, chosen]), minlength=len(infos)))

        matched = descriptions != GONE
        if not matched.all():
            unmatched = tasks.where(~matched)
            self.waiting = Columns.concat(
                [self.waiting, unmatched.adding(since=np.full(len(unmatched), clock))]
            )
        layout = Columns.empty(**EXECUTION, description="i4")
        return Columns.concat([layout, woken, tasks.adding(description=descriptions).where(matched)])

    def _wake(self, infos: Columns) -> tuple[Columns, Array]:
        """Waiting executions whose info has come, and which info each takes."""
        places, found = find(infos["key"], self.waiting["key"])
        woken, places = self.waiting.where(found), places[found]
        self.waiting = self.waiting.where(~found)
        return woken.adding(description=infos["description"][places]), places

    def _choose(self, infos: Columns, tasks: Columns, woken_by: Array) -> tuple[Array, Array]:
        """Each new execution's description or GONE, and the new infos that were taken, once for each use."""
        if not len(infos):
            return self.held.use(tasks["key"]), woken_by
        first, has_info = find(infos["key"], tasks["key"])
        following = first_not_below(infos["key"], infos["order"], first, tasks["order"] + 1)
        after_info = has_info & (following > first)
        chosen = np.where(after_info, following - 1, GONE)
        descriptions = np.full(len(tasks), GONE, "i4")

        # Executions that come before all of their key's new infos look to the held ones first.
        early = np.flatnonzero(~after_info)
        descriptions[early] = self.held.use(tasks["key"][early])
        early = early[(descriptions[early] == GONE) & has_info[early]]
        awaited = np.zeros(len(infos), bool)
        awaited[woken_by] = awaited[first[early]] = True

        # Those that find a single-use info used up take the next one, if it has come.
        late = _too_late(infos, chosen, awaited)
        next_key = infos["key"][np.minimum(following[late], len(infos) - 1)]
        has_next = (following[late] < len(infos)) & (next_key == tasks["key"][late])
        chosen[late] = np.where(has_next, following[late], GONE)
        chosen[early] = first[early]

        takers = chosen != GONE
        return np.where(takers, infos["description"][chosen], descriptions), chosen[takers]

    def _hold(self, infos: Columns, uses: Array) -> None:
        """Keeps each key's last info unless it is used up, and counts the others."""
        if not len(infos):
            return
        last = np.roll(starts_run(infos["key"]), -1)
        used = uses > 0
        self._tally.add_each(infos["slot"][used], "task_info", "used")
        self._tally.add_each(infos["slot"][~used & ~last], "task_info", "unmatched", "it never ran")
        kept = np.flatnonzero(last & (infos["reusable"] | ~used))
        self.held.replace(
            infos["key"][last], infos.take(kept).adding(uses=np.minimum(uses[kept], 2).astype("u1"))
        )

    def give_up(self, doomed: Array, reason: str) -> None:
        """Counts these waiting executions as unmatched."""
        self._tally.add_each(self.waiting["slot"][doomed], "task", "unmatched", reason)
        self.waiting = self.waiting.where(~doomed)


def _too_late(infos: Columns, chosen: Array, awaited: Array) -> Array:
    """Executions whose chosen info is single-use and gone by the time they come.

    `awaited` marks each key's first info if executions already wait for it; they use it up as it arrives.
    """
    single = ~infos["reusable"]
    followers = np.bincount(chosen + 1, minlength=len(infos) + 1)[1:]
    contested = single & (followers + awaited > 1)
    if not contested.any():
        return np.empty(0, np.intp)
    # An info is awaited if the one before leaves an execution over: always with two followers, and with one
    # exactly if that info was itself awaited. So the last info that settles the matter is carried forward.
    new_key = starts_run(infos["key"])
    settled = new_key | ~np.roll(single & (followers == 1), 1)
    verdict = np.where(new_key, awaited, np.roll(single & (followers > 1), 1))
    awaited = verdict[np.maximum.accumulate(np.where(settled, np.arange(len(infos)), 0))]

    takers = np.flatnonzero((chosen != GONE) & single[chosen])
    first_taker = np.full(len(infos), len(chosen))
    np.minimum.at(first_taker, chosen[takers], takers)
    return takers[awaited[chosen[takers]] | (first_taker[chosen[takers]] != takers)]  # type: ignore[no-any-return]
