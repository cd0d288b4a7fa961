"""Joins each execution with its task info, and then with its PMU record."""

from collections.abc import Callable

import numpy as np
import polars as pl

from fleetprof.engine.arrays import Array, Columns
from fleetprof.engine.association import NO_INFOS, NO_TASKS, Association
from fleetprof.engine.batch import Table
from fleetprof.engine.descriptions import Descriptions
from fleetprof.engine.limits import Limits
from fleetprof.engine.pmu_join import PmuJoin
from fleetprof.engine.pmu_sums import PmuSums
from fleetprof.engine.sessions import Sessions, Tracked
from fleetprof.engine.tally import Tally
from fleetprof.records.kinds import Topic

_NO_INFO = "it has no task info"
_NO_EXECUTION = "no execution of its key contains it"
# A topic is held back once this share of its cap waits for the other.
_AHEAD = 0.2


class Tasks:
    """`on_finished`, if given, gets a row for each execution that waits for nothing more."""

    def __init__(
        self,
        limits: Limits,
        tally: Tally,
        sessions: Sessions,
        on_finished: Callable[[pl.DataFrame], None] | None,
        profiles: bool,
    ) -> None:
        self._limits = limits
        self._sessions = sessions
        self._on_finished = on_finished
        self._profiles = profiles
        self.descriptions = Descriptions()
        self.pmu_sums = PmuSums(tally)
        self._association = Association(tally)
        self._pmu = PmuJoin(tally)

    def associate(self, infos: Table | None, tasks: Table | None, clock: float) -> Columns:
        new_infos, new_tasks = NO_INFOS, NO_TASKS
        if infos:
            descriptions = self.descriptions.numbers(infos.shared)[infos["shared"]]
            given = {name: infos[name] for name in ("order", "slot", "reusable")}
            new_infos = Columns(key=infos.keys(), description=descriptions, **given)
        if tasks:
            new_tasks = Columns(
                key=tasks.keys(), **{name: tasks[name] for name in NO_TASKS.arrays if name != "key"}
            )
        return self._association.match(new_infos, new_tasks, clock)

    def join_pmu(
        self, executions: Columns, counters: Table | None, touched: dict[int, Tracked], clock: float
    ) -> None:
        declaring = [slot for slot, tracked in touched.items() if tracked.session.pmu]
        if not declaring and not counters:
            self._finish(executions)
            return
        awaiting = np.isin(executions["slot"], declaring)
        self._finish(executions.where(~awaiting))
        measured, values = self._pmu.match(executions.where(awaiting), counters, clock)
        if self._profiles:
            self.pmu_sums.add(measured, values, self.descriptions)
        self._finish(measured, values)

        # Nothing more can come for what the other topic's watermark has passed.
        passed = {topic: np.zeros(self._sessions.slots, "i8") for topic in ("tasks", "pmu")}
        for slot, tracked in touched.items():
            passed["tasks"][slot], passed["pmu"][slot] = (
                tracked.watermarks["tasks"],
                tracked.watermarks["pmu"],
            )
        # An execution that still waits for its task info has not reached this join yet.
        np.minimum.at(
            passed["tasks"], self._association.waiting["slot"], self._association.waiting["start_ns"]
        )
        waiting, unclaimed = self._pmu.executions, self._pmu.counters
        self._finish(self._pmu.release(waiting["end_ns"] < passed["pmu"][waiting["slot"]]))
        self._pmu.give_up(
            unclaimed["end_ns"].to_numpy() < passed["tasks"][unclaimed["slot"].to_numpy()], _NO_EXECUTION
        )

    def _finish(self, executions: Columns, counters: pl.DataFrame | None = None) -> None:
        if self._on_finished and len(executions):
            rows = executions.to_frame().select("slot", "start_ns", "end_ns", "stream", "task", "context")
            rows = rows.hstack(self.descriptions.rows[executions["description"]])
            self._on_finished(rows if counters is None else rows.hstack(counters))

    def end_task_infos(self, slots: list[int]) -> None:
        if slots:
            self._association.held.drop_sessions(slots)
            self._association.give_up(np.isin(self._association.waiting["slot"], slots), _NO_INFO)

    def close(self, slots: list[int]) -> None:
        """Lets go of all that these sessions hold."""
        if slots:
            self.end_task_infos(slots)
            self._finish(self._pmu.release(np.isin(self._pmu.executions["slot"], slots)))
            self._pmu.give_up(np.isin(self._pmu.counters["slot"].to_numpy(), slots), _NO_EXECUTION)

    def enforce_caps(self) -> None:
        def oldest(size: int, cap: int) -> Array:
            return np.arange(size) < size - cap

        association, limits = self._association, self._limits
        association.held.enforce(limits, self.descriptions.in_graph, self._sessions.silent_slots)
        if len(association.waiting) > limits.waiting_tasks:
            association.give_up(
                oldest(len(association.waiting), limits.waiting_tasks), "too many wait for a task info"
            )
        if len(self._pmu.executions) > limits.tasks_awaiting_pmu:
            self._finish(self._pmu.release(oldest(len(self._pmu.executions), limits.tasks_awaiting_pmu)))
        if self._pmu.counters.height > limits.waiting_pmu:
            self._pmu.give_up(
                oldest(self._pmu.counters.height, limits.waiting_pmu), "too many wait for an execution"
            )

    def topic_ahead(self) -> Topic | None:
        """The topic whose records pile up waiting for the other's, and which a worker should hold back."""
        tasks = len(self._pmu.executions) / self._limits.tasks_awaiting_pmu
        pmu = self._pmu.counters.height / self._limits.waiting_pmu
        if max(tasks, pmu) < _AHEAD:
            return None
        return "tasks" if tasks > pmu else "pmu"

    def expire(self, cutoff: float) -> None:
        """Gives up on whatever has waited since before this time."""
        self._association.give_up(self._association.waiting["since"] < cutoff, _NO_INFO)
        self._finish(self._pmu.release(self._pmu.executions["since"] < cutoff))
        self._pmu.give_up(self._pmu.counters["since"].to_numpy() < cutoff, _NO_EXECUTION)

    def _needed_descriptions(self) -> Array:
        needed = np.zeros(len(self.descriptions.bytes), bool)
        for table in (self._association.held.merged(), self._pmu.executions):
            needed[table["description"]] = True
        return needed

    def limit_descriptions(self) -> None:
        held, sizes = self._association.held, self.descriptions.bytes
        while sizes[self._needed_descriptions()].sum() > self._limits.description_bytes:
            waiting = len(self._pmu.executions)
            if len(held):
                held.evict((len(held) + 3) // 4, self.descriptions.in_graph, self._sessions.silent_slots())
            self._finish(self._pmu.release(np.arange(waiting) < (waiting + 3) // 4))

    def renumber_descriptions(self) -> None:
        """Drops the descriptions that nothing points at, once they outweigh the rest."""
        needed, sizes = self._needed_descriptions(), self.descriptions.bytes
        if sizes[~needed].sum() > max(sizes[needed].sum(), self._limits.description_bytes // 16):
            rows, self.descriptions = self.descriptions.rows, Descriptions()
            self._adopt_descriptions(rows.filter(needed), np.cumsum(needed) - 1)

    def _adopt_descriptions(self, rows: pl.DataFrame, row_of_number: Array) -> None:
        numbers = self.descriptions.numbers(rows)
        for table in (self._association.held.merged(), self._pmu.executions):
            table.arrays["description"] = numbers[row_of_number[table["description"]]]

    def save(self) -> dict[str, pl.DataFrame]:
        needed = self._needed_descriptions()
        row_of_number = (np.cumsum(needed) - 1).astype("i4")

        def renumbered(table: Columns) -> pl.DataFrame:
            return table.adding(description=row_of_number[table["description"]]).to_frame()

        return {
            "descriptions": self.descriptions.rows.filter(needed),
            "held_infos": renumbered(self._association.held.save()),
            "waiting_tasks": self._association.waiting.to_frame(),
            "tasks_awaiting_pmu": renumbered(self._pmu.executions),
            "waiting_pmu": self._pmu.counters,
        }

    def restore(self, tables: dict[str, pl.DataFrame]) -> None:
        self._association.held.restore(Columns.from_frame(tables["held_infos"]))
        self._association.waiting = Columns.from_frame(tables["waiting_tasks"])
        self._pmu.executions = Columns.from_frame(tables["tasks_awaiting_pmu"])
        self._pmu.counters = tables["waiting_pmu"]
        self._adopt_descriptions(tables["descriptions"], np.arange(tables["descriptions"].height))
