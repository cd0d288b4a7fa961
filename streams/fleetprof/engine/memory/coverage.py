"""Whether accesses lie inside the blocks that were live at the time. Blocks that touch count as one."""

from collections.abc import Iterator, Sequence

import numpy as np

from fleetprof.engine.arrays import Array, Columns, starts_run

_TOP = np.iinfo("u8").max
_NO_SPANS = Columns.empty(address="u8", size="i8", born="i8", died="i8")

Spans = tuple[Array, Array]


def ends(blocks: Columns) -> Array:
    stops: Array = blocks["address"] + np.minimum(blocks["size"].astype("u8"), _TOP - blocks["address"])
    return stops


def joined(starts: Array, stops: Array) -> Spans:
    """Sorted ranges, in which those that overlap or touch have become one."""
    order = np.argsort(starts, kind="stable")
    starts, reach = starts[order], np.maximum.accumulate(stops[order])
    opens = np.ones(len(starts), bool)
    opens[1:] = starts[1:] > reach[:-1]
    return starts[opens], reach[np.roll(opens, -1)]


def uncovered(accesses: Columns, held: Sequence[Columns], passing: Sequence[Columns], first: int) -> Array:
    """The numbers of the accesses that reach outside every live block.

    `held` are the layers after a batch that began with event `first`, and `passing` the lifetimes in it.
    """
    # An access of no bytes tests its address alone.
    goals = ends(accesses.adding(size=np.maximum(accesses["size"], 1)))
    left = Columns(address=accesses["address"], number=accesses["number"], goal=goals)
    left = left.take(np.argsort(left["address"]))
    # As a rule an access lies in the block that starts nearest before it, which is quick to see.
    for blocks in filter(len, passing):
        left = left.where(~_in_nearest_passing(left, blocks, first))
    for blocks in filter(len, held):
        nearest = blocks.take(np.searchsorted(blocks["address"], left["address"], "right") - 1)
        left = left.where(~(_is_steady(nearest, first) & _holds(nearest, left)))
    if not len(left):
        return left["number"]
    left = left.take(np.argsort(left["number"]))
    # A block that the batch did not touch lived through all of it.
    steady = [
        (blocks["address"][kept], ends(blocks)[kept])
        for blocks in held
        if (kept := _is_steady(blocks, first)).any()
    ]
    lasting = joined(*map(np.concatenate, zip(*steady, strict=True))) if steady else None
    return _unreached(left, lasting, _Tree(left["number"], Columns.concat([_NO_SPANS, *passing])))


def _is_steady(blocks: Columns, first: int) -> Array:
    steady: Array = blocks["live"] & (blocks["number"] < first)
    return steady


def _holds(blocks: Columns, accesses: Columns) -> Array:
    holds: Array = (blocks["address"] <= accesses["address"]) & (accesses["goal"] <= ends(blocks))
    return holds


def _in_nearest_passing(accesses: Columns, blocks: Columns, first: int) -> Array:
    """The blocks are sorted by address and then by birth."""
    blocks, numbers = Columns.concat([_NO_SPANS, blocks]), accesses["number"]
    runs = np.cumsum(starts_run(blocks["address"])) << 32
    run = runs[np.searchsorted(blocks["address"], accesses["address"], "right") - 1]
    births = runs + np.maximum(blocks["born"] - first, -1)
    nearest = blocks.take(np.searchsorted(births, run + numbers - first) - 1)
    inside: Array = _holds(nearest, accesses) & (nearest["born"] < numbers) & (numbers < nearest["died"])
    return inside


def _unreached(accesses: Columns, lasting: Spans | None, tree: "_Tree") -> Array:
    """Walks from each access's start through the blocks that touch, until its end or a hole."""
    rows, cursors, covered = np.arange(len(accesses)), accesses["address"], np.zeros(len(accesses), bool)
    while len(rows):
        furthest = tree.reach(rows, cursors)
        if lasting:
            np.maximum(furthest, _stop_after(lasting, cursors), out=furthest)
        advanced, arrived = furthest > cursors, furthest >= accesses["goal"][rows]
        covered[rows[advanced & arrived]] = True
        rows, cursors = rows[advanced & ~arrived], furthest[advanced & ~arrived]
    missed: Array = accesses["number"][~covered]
    return missed


def _stop_after(spans: Spans, points: Array) -> Array:
    """The end of the range that holds each point, or 0."""
    starts, stops = spans
    places = np.searchsorted(starts, points, "right") - 1
    return np.where((places >= 0) & (stops[places] > points), stops[places], 0)


class _Tree:
    """A segment tree over the accesses, so that blocks which overlap and are reused cost n log n.

    A block is entered in the few nodes that make up its life. All of a node's blocks are live for all of its
    accesses, and so can be joined. One sorted key, the node and then the address's rank, holds a whole level.
    """

    def __init__(self, numbers: Array, blocks: Columns) -> None:
        low, high = np.searchsorted(numbers, blocks["born"]), np.searchsorted(numbers, blocks["died"])
        seen = low < high
        blocks, low, high = blocks.where(seen), low[seen], high[seen]
        edges, ranks = np.unique(np.concatenate([blocks["address"], ends(blocks)]), return_inverse=True)
        # Rank 0 lies before every edge.
        self._edges, self._width = np.insert(edges, 0, 0), len(edges) + 2
        # No access follows the last, so a life that lasts until then may as well fill the tree.
        high[high == len(numbers)] = 1 << len(numbers).bit_length()
        self._levels = dict(self._fill(low, high, ranks.reshape(2, -1) + 1))

    def _fill(self, low: Array, high: Array, ranks: Array) -> Iterator[tuple[int, Spans]]:
        level = 0
        while len(low):
            left, right = low % 2 == 1, high % 2 == 1
            if len(nodes := np.concatenate([low[left], high[right] - 1])):
                spans = np.concatenate([ranks[:, left], ranks[:, right]], axis=1) + nodes * self._width
                yield level, joined(*spans)
            low, high, level = (low + 1) >> 1, high >> 1, level + 1
            going = low < high
            low, high, ranks = low[going], high[going], ranks[:, going]

    def reach(self, rows: Array, addresses: Array) -> Array:
        """How far the blocks that are live at each of these accesses run on from its address, or 0."""
        ranks, furthest = np.searchsorted(self._edges[1:], addresses, "right"), np.zeros(len(rows), "i8")
        for level, spans in self._levels.items():
            stops = _stop_after(spans, (rows >> level) * self._width + ranks)
            np.maximum(furthest, stops % self._width, out=furthest)
        return self._edges[furthest]
