"""The runtime's record of each task that it sent to a device."""

import numpy as np

from fleetprof.engine.arrays import Array, Columns
from fleetprof.records.kinds import NO_ID
from fleetprof.sources.raw.batches import batch_numbers
from fleetprof.sources.raw.intervals import Intervals
from fleetprof.sources.raw.layouts import CAPTURED_STREAM, TASK_TRACK
from fleetprof.sources.raw.lookups import NOWHERE, at, in_order, latest, task_key
from fleetprof.sources.raw.slices import Slices, fields_of

# The ratio of a track that does not state its blocks.
NO_RATIO = 255

_MAINTENANCE, _FLIP = 6, 98
_LENGTH_WITH_BLOCKS = 40
# In the top four bits of the device.
_DPU = 1


def read_tracks(slices: Slices) -> tuple[Columns, dict[int, Columns]]:
    """The launches in order of time, and each device's flips."""

    def decode(records: Array, _: bool) -> Columns:
        ratio = np.where(records["length"] == _LENGTH_WITH_BLOCKS, records["ratio"] & 7, NO_RATIO)
        names = ("thread", "stamp", "device", "stream", "task", "flip", "runtime_type", "name", "blocks")
        return fields_of(records, *names).adding(ratio=ratio)

    records = in_order(slices.read(TASK_TRACK, decode), "stamp")
    is_flip = records["runtime_type"] == _FLIP
    markers = in_order(records.adding(time=records["stamp"]).where(is_flip), "device")
    del records.arrays["flip"]
    tracks = records.where(
        ~is_flip & (records["runtime_type"] != _MAINTENANCE) & (records["device"] >> 12 != _DPU)
    )
    return tracks, dict(markers.by_run("device"))


def host_batches(tracks: Columns, flips: Columns) -> Array:
    return batch_numbers(tracks["stream"], tracks["task"], tracks["stamp"], flips, own_id_moves=False)


def model_ids(tracks: Columns, models: Intervals, slices: Slices) -> Array:
    """The model whose call sent the task, else the aclgraph that its stream was captured into."""
    ids = at(models.rows["item"].astype("u4"), models.around(tracks), NO_ID)
    marks = in_order(slices.read(CAPTURED_STREAM), "stamp")
    if not len(marks):
        return ids
    begun = marks.where(marks["destroyed"] == 0)
    streams = (task_key(rows["stream"], rows["device"]) for rows in (begun, tracks))
    capture = latest(next(streams), begun["stamp"], next(streams), tracks["stamp"])
    graphs = at(begun["model"].astype("u4"), capture, NO_ID)
    # The mark that destroys a graph names no stream.
    known, wanted = task_key(marks["model"], marks["device"]), task_key(graphs, tracks["device"])
    last_mark = latest(known, marks["stamp"], wanted, tracks["stamp"])
    alive = (capture != NOWHERE) & (at(marks["destroyed"], last_mark, 1) == 0)
    return np.where((ids == NO_ID) & alive, graphs, ids)
