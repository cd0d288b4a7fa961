"""PMU rows for a fleet's past: the engine sums one typical call of each row, which then counts for all."""

from dataclasses import replace

import numpy as np
import polars as pl

from fleetprof.engine.limits import Limits
from fleetprof.records.framing import Framer
from fleetprof.records.results import SIGNATURE
from fleetprof.simulate.launches import Launches
from fleetprof.simulate.pmu import Counters
from fleetprof.simulate.program import Floats, Ints
from fleetprof.simulate.run import Run
from fleetprof.simulate.timeline import Spans
from fleetprof.worker.lane import Lane, LaneOptions

_KEY = ["source", "window_ns", *SIGNATURE]


def pmu_rows(run: Run, starts_ns: Ints, level_ns: Floats, ops: pl.DataFrame) -> pl.DataFrame:
    """`level_ns` has an axis each for windows, devices and kernels."""
    launches, counters = Launches(run, replace(run.spec, mode="eager")), Counters(run.program)
    slots = np.unique(run.program.slot_kernel, return_index=True)[1]
    starts, slots = np.repeat(starts_ns, len(slots)), np.tile(slots, len(starts_ns))
    frames = []
    for rank, (source, session) in enumerate(zip(run.sources, run.sessions, strict=True)):
        calls = Spans(0, slots, starts, starts + level_ns[:, rank].ravel().astype(np.int64))
        records, framer = launches.records(rank, calls), Framer(source, session, "history", for_wire=False)
        counters.add(records, calls)
        frames += [*framer.cut(records, 0), framer.end()]
    lane = Lane("history", LaneOptions(Limits.none()))
    lane.process(frames, {})
    rows = lane.drain()["pmu"].join(ops.select(*_KEY, calls="count"), _KEY, nulls_equal=True)
    return rows.with_columns(pl.col("count", "total_ns", "metric_sums", "metric_weights") * pl.col("calls"))
