"""Gives each execution on a device the description of its launch, by msprof's rules."""

import numpy as np

from fleetprof.engine.arrays import Array, Columns, find, starts_run
from fleetprof.sources.raw.batches import batch_numbers, wraps_by_stream
from fleetprof.sources.raw.device_setup import DeviceSetup
from fleetprof.sources.raw.device_tasks import KERNEL_TYPES
from fleetprof.sources.raw.launches import NO_KERNEL, UNDESCRIBED
from fleetprof.sources.raw.lookups import (
    NOWHERE,
    at,
    in_order,
    is_subtask,
    key_parts,
    last_of,
    latest,
    repeat_numbers,
    stream_of,
    with_batch,
    without_context,
)
from fleetprof.sources.raw.remarks import Remarks


def with_batches(tasks: Columns, flips: Columns) -> Columns:
    """Adds `batch`, and `repeat`: how often the same task of that batch ran before."""
    parts = key_parts(tasks["key"])
    streams = stream_of(tasks["key"])
    batches = batch_numbers(streams, parts["task"], tasks["start"], flips, own_id_moves=True)
    return tasks.adding(batch=batches, repeat=repeat_numbers(with_batch(tasks["key"], batches)))


def described(
    tasks: Columns, launches: Columns, flips: tuple[Columns, Columns], setup: DeviceSetup, remarks: Remarks
) -> Columns:
    """Adds `description`. `flips` are the device's and the host's."""
    keys = with_batch(tasks["key"], tasks["batch"])
    launches = in_order(launches.adding(key=with_batch(launches["key"], launches["batch"])), "key")
    first, launched = find(launches["key"], keys)
    ambiguous = np.zeros(len(tasks), bool)
    if not starts_run(launches["key"]).all():
        last = np.searchsorted(launches["key"], keys, "right") - 1
        if setup.has_flips:
            ambiguous = launched & (last > first)
            remarks.count("executions left unmatched, as several launches have their ids", ambiguous.sum())
        else:
            # Without flips, the n-th execution of an id is that of its n-th launch.
            first = np.minimum(first + tasks["repeat"], last)
    if setup.has_flips:
        _check_flips(keys[ambiguous | (tasks["repeat"] > 0)], flips, remarks)

    descriptions = at(launches["description"], np.where(launched, first, NOWHERE), NO_KERNEL)
    descriptions[ambiguous] = NO_KERNEL
    unknown = np.flatnonzero(~launched | ambiguous)
    descriptions[unknown[np.isin(tasks["type"][unknown], KERNEL_TYPES)]] = UNDESCRIBED
    descriptions[_wrappers(tasks, descriptions)] = NO_KERNEL
    tasks = tasks.adding(description=descriptions)
    if setup.dynamic and tasks["repeat"].any():
        # Profiling may have begun in the middle of a graph's first replay.
        replayed = last_of(keys[tasks["repeat"] > 0], keys) != NOWHERE
        tasks = tasks.where(~replayed | (tasks["repeat"] > 0))
    return tasks


def _check_flips(repeated_keys: Array, flips: tuple[Columns, Columns], remarks: Remarks) -> None:
    """A lost flip looks like a replay or a duplicate, and would give tasks the wrong ops."""
    if len(repeated_keys):
        differs = wraps_by_stream(flips[0]) != wraps_by_stream(flips[1])
        if len(streams := np.intersect1d(np.flatnonzero(differs), stream_of(repeated_keys))):
            remarks.gaps.add(
                f"a flip of stream {streams[0]} is lost, so its later tasks may have the wrong ops"
            )


def _wrappers(tasks: Columns, descriptions: Array) -> Array:
    """The rows of FFTS+ tasks that have no description of their own, since their subtasks count."""
    suspects = np.flatnonzero(descriptions == UNDESCRIBED)
    outer = tasks.take(suspects[~is_subtask(tasks["key"][suspects])])
    if not len(outer):
        return np.empty(0, np.intp)
    subtasks = tasks.where(is_subtask(tasks["key"]))
    inner = latest(without_context(subtasks["key"]), subtasks["start"], outer["key"], outer["end"])
    wraps = (inner != NOWHERE) & (at(subtasks["start"], inner, 0) >= outer["start"])
    return np.asarray(suspects[~is_subtask(tasks["key"][suspects])][wraps])
