"""Whether accesses lie inside the blocks that were live at the time. Blocks that touch count as one."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from fleetprof.engine.arrays import Array, Columns

_TOP = np.iinfo("u8").max

# For some accesses and an address for each: how far live blocks run on from there, or 0 if none holds it.
Reach = Callable[[Array, Array], Array]


def ends(blocks: Columns) -> Array:
    stops: Array = blocks["address"] + np.minimum(blocks["size"].astype("u8"), _TOP - blocks["address"])
    return stops


def joined(starts: Array, stops: Array) -> tuple[Array, Array]:
    """Sorted ranges, in which those that overlap or touch have become one."""
    order = np.argsort(starts, kind="stable")
    starts, reach = starts[order], np.maximum.accumulate(stops[order])
    opens = np.ones(len(starts), bool)
    opens[1:] = starts[1:] > reach[:-1]
    return starts[opens], reach[np.roll(opens, -1)]


def are_covered(accesses: Columns, steady: Columns, passing: Columns) -> Array:
    """`steady` blocks are live throughout, and `passing` ones between the events `born` and `died`."""
    reaches: list[Reach] = list(_reaches_over_time(accesses["number"], passing))
    if len(steady):
        starts, stops = joined(steady["address"], ends(steady))
        reaches.append(lambda _, addresses: _stop_after(starts, stops, addresses))
    # An access of no bytes tests its address alone.
    goals = ends(accesses.adding(size=np.maximum(accesses["size"], 1)))
    cursors, covered = accesses["address"], np.zeros(len(accesses), bool)
    rows = np.arange(len(accesses))
    while len(rows):
        furthest = np.zeros(len(rows), "u8")
        for reach in reaches:
            np.maximum(furthest, reach(rows, cursors), out=furthest)
        advanced, arrived = furthest > cursors, furthest >= goals[rows]
        covered[rows[advanced & arrived]] = True
        rows, cursors = rows[advanced & ~arrived], furthest[advanced & ~arrived]
    return covered


def _stop_after(starts: Array, stops: Array, points: Array) -> Array:
    places = np.searchsorted(starts, points, "right") - 1
    return np.where((places >= 0) & (stops[places] > points), stops[places], 0)


def _reaches_over_time(numbers: Array, blocks: Columns) -> Iterator[Reach]:
    """A segment tree over the accesses, a level at a time, so that reused addresses cost n log n.

    A block is entered in the few nodes that make up its life. All of a node's blocks are live for all of its
    accesses, and so can be joined. One sorted key, the node and then the address's rank, holds a whole level.
    """
    low, high = np.searchsorted(numbers, blocks["born"]), np.searchsorted(numbers, blocks["died"])
    seen = low < high
    blocks, low, high = blocks.where(seen), low[seen], high[seen]
    edges, ranks = np.unique(np.concatenate([blocks["address"], ends(blocks)]), return_inverse=True)
    ranks, width = ranks.reshape(2, -1) + 1, len(edges) + 2
    # No access follows the last, so a life that lasts until then may as well fill the tree.
    high[high == len(numbers)] = 1 << len(numbers).bit_length()
    level = 0
    while len(low):
        left, right = low % 2 == 1, high % 2 == 1
        nodes = np.concatenate([low[left], high[right] - 1])
        if len(nodes):
            spans = np.concatenate([ranks[:, left], ranks[:, right]], axis=1) + nodes * width
            yield partial(_reach_in_level, level, width, edges, *joined(*spans))
        low, high, level = (low + 1) >> 1, high >> 1, level + 1
        going = low < high
        low, high, ranks = low[going], high[going], ranks[:, going]


def _reach_in_level(
    level: int, width: int, edges: Array, starts: Array, stops: Array, rows: Array, addresses: Array
) -> Array:
    keys = (rows >> level) * width + np.searchsorted(edges, addresses, "right")
    found = _stop_after(starts, stops, keys)
    return np.where(found > 0, edges[found % width - 1], 0)
