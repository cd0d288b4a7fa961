"""The engine: takes frames, and yields result rows and the state to carry on from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from fleetprof.engine.arrays import Columns
from fleetprof.engine.batch import Table, gather
from fleetprof.engine.busy import Busy
from fleetprof.engine.durations import Durations
from fleetprof.engine.limits import Limits
from fleetprof.engine.memory.memory import Memory
from fleetprof.engine.merging import BUSY_SUMS, fold_signatures
from fleetprof.engine.sessions import Sessions, StoredSession, Tracked
from fleetprof.engine.summaries import Summaries
from fleetprof.engine.tally import Tally
from fleetprof.engine.tasks import Tasks
from fleetprof.errors import BadInputError
from fleetprof.records.frame import Frame
from fleetprof.records.kinds import COMMUNICATION, PMU, SUMMARY, TABLE_KINDS, TASK, TASK_INFO, Topic
from fleetprof.records.results import WINDOW_NS, Results, conform
from fleetprof.records.session import Source


@dataclass
class EngineState:
    facts: dict[str, Any]
    tables: dict[str, pl.DataFrame]


class Engine:
    def __init__(self, limits: Limits | None = None, task_rows: bool = False, profiles: bool = True) -> None:
        self._limits = limits or Limits()
        self._keeps_task_rows = task_rows
        # Seconds that the caller has let pass. No host's clock moves it.
        self._clock = 0.0
        self.tally = Tally()
        self._sessions = Sessions(self._limits, self.tally)
        self._task_rows: list[pl.DataFrame] = []
        self._tasks = Tasks(
            self._limits, self.tally, self._sessions, self._task_rows.append if task_rows else None, profiles
        )
        self._summaries = Summaries(self.tally)
        self._memory = Memory(self._limits, self.tally, task_rows)
        self._busy = Busy()
        self._ops = Durations()
        self._communication = Durations()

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

        executions = self._tasks.associate(tables[TASK_INFO.name], tables[TASK.name], self._clock)
        self.tally.add_each(executions["slot"], "task", "used")
        signatures = self._tasks.descriptions.signature[executions["description"]]
        self._ops.add(executions["slot"], signatures, executions["start_ns"], executions["end_ns"])
        if ops := tables[COMMUNICATION.name]:
            self._add_communication(ops)
        self._add_busy_time(
            [table for kind in (TASK, COMMUNICATION) if (table := tables[kind.name])], touched
        )
        self._tasks.join_pmu(executions, tables[PMU.name], touched, self._clock)
        if summaries := tables[SUMMARY.name]:
            self._summaries.add(summaries)
        self._memory.take(taken, tables)

        complete = [slot for slot, tracked in touched.items() if tracked.state == "ended" and tracked.reading]
        self._tasks.end_task_infos(
            [tracked.slot for tracked, frame in taken if frame.ends and not frame.totals]
        )
        self._close(complete)
        self._tasks.enforce_caps()
        self._memory.enforce_caps(self._sessions.by_slot)

    def _close(self, slots: list[int]) -> None:
        self._tasks.close(slots)
        self._busy.forget(slots)

    def _add_communication(self, ops: Table) -> None:
        self.tally.add_each(ops["slot"], "communication", "used")
        signatures = self._tasks.descriptions.communication_signatures(ops.rows)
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

    def topic_ahead(self) -> Topic | None:
        return self._tasks.topic_ahead()

    @property
    def undrained_bytes(self) -> int:
        """Roughly the memory that `drain` would free."""
        unneeded = max(0, int(self._tasks.descriptions.bytes.sum()) - self._limits.description_bytes)
        task_rows = sum(rows.height for rows in self._task_rows)
        return (
            60 * (self._ops.cells + self._communication.cells)
            + self._tasks.pmu_sums.bytes
            + self._summaries.bytes
            + self._memory.undrained_bytes
            + 400 * task_rows
            + unneeded
        )

    def let_time_pass(self, seconds: float) -> None:
        """Call it only for time in which waiting records had a chance to be matched."""
        self._clock += seconds
        self._tasks.expire(self._clock - self._limits.wait_seconds)
        self._sessions.notice_silence(self._clock)

    def drain(self) -> Results:
        """The rows since the last call. They must reach the store before the engine takes more frames."""
        done = self._sessions.to_forget(self._clock)
        self._close(done)
        self._tasks.limit_descriptions()
        busy, signatures = self._busy.drain(), self._tasks.descriptions.signatures
        by_slot = [
            ("op", self._ops.drain(signatures)),
            ("communication", self._communication.drain(signatures)),
            ("pmu", self._tasks.pmu_sums.drain(signatures)),
            (
                "busy",
                busy.group_by("slot", "window_ns", "window_seconds").agg(BUSY_SUMS) if busy.height else busy,
            ),
            *self._memory.drain(done).items(),
            ("tally", self.tally.drain()),
            ("session", self._sessions.drain()),
            *self._summaries.drain(),
            # Part by part, as Polars copies a table whose chunks differ from those of a new column.
            *(("task", rows) for rows in self._task_rows),
        ]
        parts: dict[str, list[pl.DataFrame]] = {}
        for kind, rows in by_slot:
            if rows.height:
                parts.setdefault(kind, []).append(self._with_origins(kind, rows))
        self._task_rows.clear()
        self._sessions.forget(done)
        self._tasks.renumber_descriptions()
        return {kind: pl.concat(rows) for kind, rows in parts.items()}

    def _with_origins(self, kind: str, rows: pl.DataFrame) -> pl.DataFrame:
        slots = rows["slot"].to_numpy()
        rows = rows.hstack(self._sessions.origins(slots))
        if kind == "tally" and "window_ns" not in rows:
            rows = rows.rename({"latest_window_ns": "window_ns"})
        if "window_seconds" not in rows:
            rows = rows.with_columns(window_seconds=WINDOW_NS // 10**9)
        rows = conform(kind, rows)
        return fold_signatures(rows) if kind in ("op", "communication") else rows

    def save(self) -> EngineState:
        """What a restored engine needs. Results are not part of it, so `drain` comes first."""
        ledgers, blocks = self._memory.save()
        tables = {**self._tasks.save(), "memory_blocks": blocks, "busy": self._busy.save().to_frame()}
        return EngineState(
            {"clock": self._clock, "sessions": self._sessions.save(), "ledgers": ledgers}, tables
        )

    def restore(self, state: EngineState) -> None:
        """Carries on from a saved state, whose facts have been through JSON. The engine must be new."""
        tables = state.tables
        self._clock = state.facts["clock"]
        self._sessions.restore(state.facts["sessions"])
        self._tasks.restore(tables)
        self._memory.restore(state.facts["ledgers"], tables["memory_blocks"])
        self._busy.restore(Columns.from_frame(tables["busy"]))
