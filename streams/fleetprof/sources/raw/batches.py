"""Task ids wrap at 16 bits. A flip marks each wrap, and a task's batch is the number of flips before it."""

import numpy as np

from fleetprof.engine.arrays import Array, Columns
from fleetprof.errors import BadInputError
from fleetprof.sources.raw.lookups import in_order

MAX_FLIPS_A_STREAM = 2**15 - 1
STREAM_DESTROYED = 65_535


def batch_numbers(streams: Array, tasks: Array, times: Array, flips: Columns, own_id_moves: bool) -> Array:
    """Tasks are in order of time. `flips` has `stream`, `time`, `task` and `flip`.

    A marker whose own id is above 0 came late: the tasks just before it with lower ids had wrapped already.
    On the device that includes a task with the marker's id, which is what `own_id_moves` says.
    """
    batches = np.zeros(len(streams), "u2")
    if not len(flips):
        return batches
    by_stream = np.argsort(streams, kind="stable")
    bounds = np.concatenate([[0], np.cumsum(np.bincount(streams, minlength=2**16))])
    for stream, markers in in_order(in_order(flips, "time"), "stream").by_run("stream"):
        if len(markers) > MAX_FLIPS_A_STREAM:
            raise BadInputError(f"stream {stream} has over {MAX_FLIPS_A_STREAM:,} flips")
        rows = by_stream[bounds[stream] : bounds[stream + 1]]
        cuts = np.searchsorted(times[rows], markers["time"], "right")
        late = (markers["task"] > 0) & (markers["flip"] != STREAM_DESTROYED)
        if late.any():
            wrapped_below = np.where(late, markers["task"].astype("i4") + own_id_moves, 0)
            sizes = np.diff(cuts, prepend=0)
            stays = tasks[rows[: cuts[-1]]] >= np.repeat(wrapped_below, sizes)
            after_stayer = np.append(0, np.flatnonzero(stays) + 1)
            cuts = np.maximum(after_stayer[np.searchsorted(after_stayer, cuts, "right") - 1], cuts - sizes)
        batches[rows] = np.repeat(np.arange(len(cuts) + 1), np.diff(cuts, prepend=0, append=len(rows)))
    return batches


def wraps_by_stream(flips: Columns) -> Array:
    return np.bincount(flips["stream"][flips["flip"] != STREAM_DESTROYED], minlength=2**16)
