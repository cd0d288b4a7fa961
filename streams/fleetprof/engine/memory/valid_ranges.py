"""The address ranges that a kernel may touch, by the sanitizer's rules."""

import numpy as np

from fleetprof.engine.arrays import Array, Columns
from fleetprof.engine.memory.coverage import Spans, ends, joined
from fleetprof.engine.memory.tags import Tags
from fleetprof.records.memory_rows import FIRST_ASSIGNED_ADDRESS


def valid_ranges(blocks: Columns, tags: Tags) -> Spans:
    """The starts and ends of the live blocks' valid parts, joined where they overlap or touch."""
    return joined(*extracted(blocks, tags))


def extracted(blocks: Columns, tags: Tags) -> Spans:
    """Operands, where there are any, say more exactly what is valid than the allocations around them."""
    blocks = blocks.where((blocks["size"] > 0) & (blocks["address"] < FIRST_ASSIGNED_ADDRESS))

    def spans(of_tags: Array) -> Spans:
        chosen = blocks.where(of_tags[blocks["tag"]])
        return chosen["address"], ends(chosen)

    if len(spans(tags.with_origin("EXTRA"))[0]):
        return spans(tags.with_origin("EXTRA", "MANUAL", "BYPASS"))
    pooled, heaps = tags.with_origin("RT", "ACL"), tags.with_origin("MSTX_HEAP")
    direct, pool = spans(~pooled & ~heaps), carved(spans(pooled), spans(heaps))
    return np.concatenate([direct[0], pool[0]]), np.concatenate([direct[1], pool[1]])


def carved(pool: Spans, heaps: Spans) -> Spans:
    """Cuts each heap out of the first range that wholly contains it. Both are sorted by start.

    A heap that no range contains, or that overlaps a heap before it, changes nothing.
    """
    (starts, stops), (heap_starts, heap_stops) = pool, heaps
    if not len(starts) or not len(heap_starts):
        return pool
    hosts = np.minimum(np.searchsorted(np.maximum.accumulate(stops), heap_stops), len(starts) - 1)
    inside = (starts[hosts] <= heap_starts) & (heap_stops <= stops[hosts])
    hosts, heap_starts, heap_stops = hosts[inside], heap_starts[inside], heap_stops[inside]
    apart = np.ones(len(hosts), bool)
    apart[1:] = heap_starts[1:] >= np.maximum.accumulate(heap_stops)[:-1]
    starts = np.insert(starts, hosts[apart] + 1, heap_stops[apart])
    stops = np.insert(stops, hosts[apart], heap_starts[apart])
    return starts[starts < stops], stops[starts < stops]
