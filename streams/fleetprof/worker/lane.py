"""A lane: one stream of input, the engine that takes it, and all that its checkpoint holds."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from fleetprof.engine.engine import Engine, EngineState
from fleetprof.engine.limits import Limits
from fleetprof.engine.sessions import StoredSession
from fleetprof.records.frame import Frame
from fleetprof.records.results import Results
from fleetprof.records.session import Source
from fleetprof.server.series import Series
from fleetprof.store.checkpoint import Checkpoint


@dataclass(frozen=True)
class LaneOptions:
    limits: Limits = field(default_factory=Limits)
    task_rows: bool = False
    # Whether PMU records are also judged and added up, which a reader of task rows alone can do without.
    profiles: bool = True


class Lane:
    def __init__(self, name: str, options: LaneOptions, checkpoint: Checkpoint | None = None) -> None:
        self.name = name
        self.engine = Engine(options.limits, options.task_rows, options.profiles)
        self.series = Series.empty()
        # The owner's own part of the checkpoint: how far it has read, and what it has yet to publish.
        self.position: dict[str, Any] = {}
        self.outbox = pl.DataFrame()
        self.new_sources: set[Source] = set()
        self.changed = False
        if checkpoint:
            self.engine.restore(EngineState(checkpoint.facts["engine"], checkpoint.tables))
            self.series = Series(
                *(checkpoint.tables[f"{name}_series"] for name in ("device", "op", "memory"))
            )
            self.position, self.outbox = checkpoint.facts["position"], checkpoint.tables["outbox"]

    def process(
        self, frames: Sequence[Frame], stored: Mapping[int, StoredSession]
    ) -> list[tuple[Frame, str]]:
        """`stored` must cover `engine.strangers(frames)`. Returns the refused frames with their causes."""
        strangers = self.engine.strangers(frame for frame in frames if frame.reading)
        self.new_sources |= {source for source in strangers if source.id not in stored}
        self.changed = True
        return self.engine.process(frames, stored)

    def drain(self) -> Results:
        results = self.engine.drain()
        if "session" in results:
            results["session"] = results["session"].with_columns(changed_ns=pl.lit(time.time_ns()))
        self.changed |= bool(results)
        return results

    def checkpoint(self) -> bytes:
        state = self.engine.save()
        own = {
            "device_series": self.series.devices,
            "op_series": self.series.device_ops,
            "memory_series": self.series.memory,
            "outbox": self.outbox,
        }
        return Checkpoint({"engine": state.facts, "position": self.position}, state.tables | own).encode()
