"""The engine: takes frames, and yields result rows and the state to carry on from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from fleetprof.engine.arrays import Array, Columns
from fleetprof.engine.association import NO_INFOS, NO_TASKS, Association
from fleetprof.engine.batch import Table, gather
from fleetprof.engine.busy import Busy
from fleetprof.engine.descriptions import Descriptions
from fleetprof.engine.durations import Durations
from fleetprof.engine.limits import Limits
from fleetprof.engine.memory.memory import Memory
from fleetprof.engine.merging import BUSY_SUMS, fold_signatures
from fleetprof.engine.pmu_join import PmuJoin
from fleetprof.engine.pmu_sums import PmuSums
from fleetprof.engine.sessions import Sessions, StoredSession, Tracked
from fleetprof.engine.tally import Tally
from fleetprof.errors import BadInputError
from fleetprof.records.frame import Frame
from fleetprof.records.kinds import COMMUNICATION, PMU, TABLE_KINDS, TASK, TASK_INFO, Topic
from fleetprof.records.results import WINDOW_NS, Results, conform
from fleetprof.records.session import Source

_NO_INFO = "it has no task info"
_NO_EXECUTION = "no execution of its key contains it"


@dataclass
class EngineState:
    facts: dict[str, Any]
    tables: dict[str, pl.DataFrame]


class Engine:
    def __init__(self, limits: Limits | None = None, task_rows: bool = False) -> None:
        self._limits = limits or Limits()
        self._keeps_task_rows = task_rows
        # Seconds that the caller has let pass. No host's clock moves it.
        self._clock = 0.0
        self.tally = Tally()
        self._sessions = Sessions(self._limits, self.tally)
        self._descriptions = Descriptions()
        self._association = Association(self.tally)
        self._pmu = PmuJoin(self.tally)
        self._pmu_sums = PmuSums(self.tally)
        self._memory = Memory(self._limits, self.tally, task_rows)
        self._busy = Busy()
        self._ops = Durations()
        self._communication = Durations()
        self._task_rows: list[pl.DataFrame] = []

    def strangers(self, frames: Iterable[Frame]) -> set[Source]:
        """The sources that the engine does not hold. `process` needs the store's word on them."""
        return {frame.source for frame in frames if frame.source not in self._sessions}

    def process(
        self, frames: Sequence[Frame], stored: Mapping[int, StoredSession]
    ) -> list[tuple[Frame, str]]:
        """Takes frames in their order of arrival. Returns those that it refuses, each with the cause."""
        refused = []
        taken: list[tuple[Tracked, Frame]] = []
        ending: set[int] = set()
        for frame in frames:
            if ending and frame.topic == "tasks" and frame.source.id in ending:
                # What follows a `session_end` must not meet the task infos before it.
                self._run_pass(taken)
                taken, ending = [], set()
            try:
                tracked = self._sessions.admit(frame, stored, self._clock)
            except BadInputError as error:
                refused.append((frame, str(error)))
                continue
            if tracked:
                taken.append((tracked, frame))
                if frame.ends and not frame.totals:
                    ending.add(frame.source.id)
        self._run_pass(taken)
        return refused

    def _run_pass(self, taken: list[tuple[Tracked, Frame]]) -> None:
        if not taken:
            return
        taken.sort(key=lambda pair: pair[0].slot)
        touched = {tracked.slot: tracked for tracked, _ in taken}
        parts = [(tracked.slot, frame.records) for tracked, frame in taken]
        tables = {name: gather(kind, parts, self.tally) for name, kind in TABLE_KINDS.items()}

        executions = self._associate(tables[TASK_INFO.name], tables[TASK.name])
        self.tally.add_each(executions["slot"], "task", "used")
        signatures = self._descriptions.signature[executions["description"]]
        self._ops.add(executions["slot"], signatures, executions["start_ns"], executions["end_ns"])
        if ops := tables[COMMUNICATION.name]:
            self._add_communication(ops)
        self._add_busy_time(
            [table for kind in (TASK, COMMUNICATION) if (table := tables[kind.name])], touched
        )
        self._join_pmu(executions, tables[PMU.name], touched)
        self._memory.take(taken, tables)

        complete = [slot for slot, tracked in touched.items() if tracked.state == "ended" and tracked.reading]
        self._end_task_infos([tracked.slot for tracked, frame in taken if frame.ends and not frame.totals])
        self._close(complete)
        self._enforce_caps()

    def _associate(self, infos: Table | None, tasks: Table | None) -> Columns:
        new_infos, new_tasks = NO_INFOS, NO_TASKS
        if infos:
            descriptions = self._descriptions.numbers(infos.shared)[infos["shared"]]
            given = {name: infos[name] for name in ("order", "slot", "reusable")}
            new_infos = Columns(key=infos.keys(), description=descriptions, **given)
        if tasks:
            new_tasks = Columns(
                key=tasks.keys(), **{name: tasks[name] for name in NO_TASKS.arrays if name != "key"}
            )
        return self._association.match(new_infos, new_tasks, self._clock)

    def _add_communication(self, ops: Table) -> None:
        self.tally.add_each(ops["slot"], "communication", "used")
        signatures = self._descriptions.communication_signatures(ops.rows)
        self._communication.add(ops["slot"], signatures, ops["start_ns"], ops["end_ns"])
        if self._keeps_task_rows:
            self._task_rows.append(
                ops.rows.select(
                    "slot",
                    "op_name",
                    "op_type",
                    "model_id",
                    "start_ns",
                    "end_ns",
                    task_type=pl.lit("COMMUNICATION"),
                )
            )

    def _add_busy_time(self, tables: list[Table], touched: dict[int, Tracked]) -> None:
        spans: dict[int, list[Columns]] = {}
        for table in tables:
            columns = Columns(**{name: table[name] for name in ("slot", "start_ns", "end_ns")})
            for slot, part in columns.by_run("slot"):
                spans.setdefault(slot, []).append(part)
        share = self._limits.busy_intervals // len(self._sessions.by_slot)
        most = min(max(share, 64), self._limits.busy_intervals_a_source)
        for slot, parts in spans.items():
            tracked, both = touched[slot], Columns.concat(parts)
            self._busy.add(slot, both["start_ns"], both["end_ns"])
            self._busy.trim(slot, tracked.watermarks["tasks"], most)
            tracked.latest_window_ns = int(both["start_ns"][-1]) // WINDOW_NS * WINDOW_NS

    def _join_pmu(self, executions: Columns, counters: Table | None, touched: dict[int, Tracked]) -> None:
        declaring = [slot for slot, tracked in touched.items() if tracked.session.pmu]
        if not declaring and not counters:
            self._finish(executions)
            return
        awaiting = np.isin(executions["slot"], declaring)
        self._finish(executions.where(~awaiting))
        measured, values = self._pmu.match(executions.where(awaiting), counters, self._clock)
        self._pmu_sums.add(measured, values, self._descriptions)
        self._finish(measured, values if self._keeps_task_rows else None)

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
        """Executions that wait for nothing more."""
        if self._keeps_task_rows and len(executions):
            rows = executions.to_frame().select("slot", "start_ns", "end_ns", "stream", "task", "context")
            rows = rows.hstack(self._descriptions.rows[executions["description"]])
            self._task_rows.append(rows if counters is None else rows.hstack(counters))

    def _end_task_infos(self, slots: list[int]) -> None:
        if slots:
            self._association.held.drop_sessions(slots)
            self._association.give_up(np.isin(self._association.waiting["slot"], slots), _NO_INFO)

    def _close(self, slots: list[int]) -> None:
        """Lets go of all that these sessions hold."""
        if slots:
            self._end_task_infos(slots)
            self._finish(self._pmu.release(np.isin(self._pmu.executions["slot"], slots)))
            self._pmu.give_up(np.isin(self._pmu.counters["slot"].to_numpy(), slots), _NO_EXECUTION)
            self._busy.forget(slots)

    def _enforce_caps(self) -> None:
        def oldest(size: int, cap: int) -> Array:
            return np.arange(size) < size - cap

        association, limits = self._association, self._limits
        self._memory.enforce_caps(self._sessions.by_slot)
        association.held.enforce(limits, self._descriptions.in_graph, self._sessions.silent_slots)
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
        if max(tasks, pmu) < 0.2:
            return None
        return "tasks" if tasks > pmu else "pmu"

    @property
    def undrained_bytes(self) -> int:
        """Roughly the memory that `drain` would free."""
        unneeded = max(0, int(self._descriptions.bytes.sum()) - self._limits.description_bytes)
        task_rows = sum(rows.height for rows in self._task_rows)
        return (
            60 * (self._ops.cells + self._communication.cells)
            + self._pmu_sums.bytes
            + self._memory.undrained_bytes
            + 400 * task_rows
            + unneeded
        )

    def let_time_pass(self, seconds: float) -> None:
        """Call it only for time in which waiting records had a chance to be matched."""
        self._clock += seconds
        cutoff = self._clock - self._limits.wait_seconds
        self._association.give_up(self._association.waiting["since"] < cutoff, _NO_INFO)
        self._finish(self._pmu.release(self._pmu.executions["since"] < cutoff))
        self._pmu.give_up(self._pmu.counters["since"].to_numpy() < cutoff, _NO_EXECUTION)
        self._sessions.mark_silent(self._clock)

    def drain(self) -> Results:
        """The rows since the last call. They must reach the store before the engine takes more frames."""
        done = self._sessions.to_forget(self._clock)
        self._close(done)
        self._limit_descriptions()
        busy = self._busy.drain()
        by_slot = {
            "op": self._ops.drain(self._descriptions.signatures),
            "communication": self._communication.drain(self._descriptions.signatures),
            "pmu": self._pmu_sums.drain(self._descriptions.signatures),
            "busy": busy.group_by("slot", "window_ns", "window_seconds").agg(BUSY_SUMS)
            if busy.height
            else busy,
            **self._memory.drain(done),
            "tally": self.tally.drain(),
            "session": self._sessions.drain(),
            "task": pl.concat(self._task_rows, how="diagonal_relaxed") if self._task_rows else pl.DataFrame(),
        }
        self._task_rows = []
        results = {kind: self._with_origins(kind, rows) for kind, rows in by_slot.items() if rows.height}
        self._sessions.forget(done)
        self._renumber_descriptions()
        return results

    def _with_origins(self, kind: str, rows: pl.DataFrame) -> pl.DataFrame:
        slots = rows["slot"].to_numpy()
        rows = rows.hstack(self._sessions.origins(slots))
        if kind == "tally":
            rows = rows.rename({"latest_window_ns": "window_ns"})
        if "window_seconds" not in rows:
            rows = rows.with_columns(window_seconds=WINDOW_NS // 10**9)
        rows = conform(kind, rows)
        return fold_signatures(rows) if kind in ("op", "communication") else rows

    def _needed_descriptions(self) -> Array:
        needed = np.zeros(len(self._descriptions.bytes), bool)
        needed[self._association.held.merged()["description"]] = needed[
            self._pmu.executions["description"]
        ] = True
        return needed

    def _limit_descriptions(self) -> None:
        held, sizes = self._association.held, self._descriptions.bytes
        while sizes[self._needed_descriptions()].sum() > self._limits.description_bytes:
            waiting = len(self._pmu.executions)
            if len(held):
                held.evict((len(held) + 3) // 4, self._descriptions.in_graph, self._sessions.silent_slots())
            self._finish(self._pmu.release(np.arange(waiting) < (waiting + 3) // 4))

    def _renumber_descriptions(self) -> None:
        """Drops the descriptions that nothing points at, once they outweigh the rest."""
        needed, sizes = self._needed_descriptions(), self._descriptions.bytes
        if sizes[~needed].sum() > max(sizes[needed].sum(), self._limits.description_bytes // 16):
            rows, self._descriptions = self._descriptions.rows, Descriptions()
            self._adopt_descriptions(rows.filter(needed), np.cumsum(needed) - 1)

    def _adopt_descriptions(self, rows: pl.DataFrame, row_of_number: Array) -> None:
        numbers = self._descriptions.numbers(rows)
        for table in (self._association.held.merged(), self._pmu.executions):
            table.arrays["description"] = numbers[row_of_number[table["description"]]]

    def save(self) -> EngineState:
        """What a restored engine needs. Results are not part of it, so `drain` comes first."""
        needed = self._needed_descriptions()
        row_of_number = (np.cumsum(needed) - 1).astype("i4")

        def renumbered(table: Columns) -> pl.DataFrame:
            return table.adding(description=row_of_number[table["description"]]).to_frame()

        ledgers, blocks = self._memory.save()
        tables = {
            "memory_blocks": blocks,
            "descriptions": self._descriptions.rows.filter(needed),
            "held_infos": renumbered(self._association.held.save()),
            "waiting_tasks": self._association.waiting.to_frame(),
            "tasks_awaiting_pmu": renumbered(self._pmu.executions),
            "waiting_pmu": self._pmu.counters,
            "busy": self._busy.save().to_frame(),
        }
        return EngineState(
            {"clock": self._clock, "sessions": self._sessions.save(), "ledgers": ledgers}, tables
        )

    def restore(self, state: EngineState) -> None:
        """Carries on from a saved state, whose facts have been through JSON. The engine must be new."""
        tables = state.tables
        self._clock = state.facts["clock"]
        self._sessions.restore(state.facts["sessions"])
        self._association.held.restore(Columns.from_frame(tables["held_infos"]))
        self._association.waiting = Columns.from_frame(tables["waiting_tasks"])
        self._pmu.executions = Columns.from_frame(tables["tasks_awaiting_pmu"])
        self._pmu.counters = tables["waiting_pmu"]
        self._memory.restore(state.facts["ledgers"], tables["memory_blocks"])
        self._busy.restore(Columns.from_frame(tables["busy"]))
        self._adopt_descriptions(tables["descriptions"], np.arange(tables["descriptions"].height))
