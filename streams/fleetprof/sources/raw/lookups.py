"""Joins on whole arrays. Captures are mostly in order already, and each of these is quick when they are."""

import numpy as np

from fleetprof.engine.arrays import Array, Columns, find, starts_run
from fleetprof.records.kinds import NO_ID

# In place of a row number.
NOWHERE = -1

_NO_CONTEXT = 2**16


def task_key(stream: Array, task: Array, context: Array | None = None) -> Array:
    """Stream, task and context in one number, in which `with_batch` has room for the batch."""
    key: Array = (stream.astype("i8") & 0x7FFF) << 48 | task.astype("i8") << 17
    key |= _NO_CONTEXT if context is None else np.minimum(context.astype("u4"), _NO_CONTEXT)
    return key


def with_batch(keys: Array, batches: Array) -> Array:
    return np.asarray(keys | batches.astype("i8") << 33)


def key_parts(keys: Array) -> dict[str, Array]:
    context = keys.astype("u4") & 0x1FFFF
    context[context == _NO_CONTEXT] = NO_ID
    task = (keys >> 17).astype("u2").astype("u4")
    return {"stream": stream_of(keys).astype("u4"), "task": task, "context": context}


def stream_of(keys: Array) -> Array:
    return (keys >> 48).astype("u2")


def is_subtask(keys: Array) -> Array:
    return np.asarray(keys & _NO_CONTEXT == 0)


def without_context(keys: Array) -> Array:
    return keys & ~0xFFFF | _NO_CONTEXT


def in_order(table: Columns, by: str) -> Columns:
    values = table[by]
    return table if (values[1:] >= values[:-1]).all() else table.take(np.argsort(values, kind="stable"))


def at(values: Array, rows: Array, default: int) -> Array:
    """The values in these rows, and the default for NOWHERE."""
    if not len(values):
        return np.full(len(rows), default, values.dtype)
    taken: Array = values[rows]
    taken[rows == NOWHERE] = default
    return taken


def latest(keys: Array, times: Array, wanted_keys: Array, wanted_times: Array) -> Array:
    """For each wanted pair, the last row of that key that is no later. `times` must be sorted."""
    return last_up_to(keys, wanted_keys, np.searchsorted(times, wanted_times, "right") - 1)


def last_up_to(keys: Array, wanted_keys: Array, limits: Array) -> Array:
    """For each wanted key, its last row at or before that limit. The limits' array becomes the result."""
    if not len(keys):
        return np.full(len(wanted_keys), NOWHERE)
    missed = np.flatnonzero(keys[limits] != wanted_keys)
    if len(missed):
        order = np.argsort(keys, kind="stable")
        ordered = keys[order]
        # A key's first place in that order is a short stand-in for it, which leaves room for a row number.
        places = _run_starts(ordered) << 32 | order
        first, known = find(ordered, wanted_keys[missed])
        before = np.searchsorted(places, (first << 32) + limits[missed], "right") - 1
        limits[missed] = np.where(known & (before >= first), order[before], NOWHERE)
    return limits


def last_of(keys: Array, wanted_keys: Array) -> Array:
    return last_up_to(keys, wanted_keys, np.full(len(wanted_keys), len(keys) - 1))


def repeat_numbers(keys: Array) -> Array:
    """For each row, how many rows before it have its key."""
    order = np.argsort(keys, kind="stable")
    numbers = np.zeros(len(keys), "i8")
    ordered = keys[order]
    if not starts_run(ordered).all():
        numbers[order] = np.arange(len(keys)) - _run_starts(ordered)
    return numbers


def _run_starts(ordered: Array) -> Array:
    return np.maximum.accumulate(np.where(starts_run(ordered), np.arange(len(ordered)), 0))
