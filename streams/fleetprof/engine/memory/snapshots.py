"""Rows that say what a ledger holds now, and what it held at its peak."""

from typing import Any

import numpy as np

from fleetprof.engine.arrays import Columns
from fleetprof.engine.memory.ledger import Ledger
from fleetprof.engine.memory.tags import OTHER, TAG_FIELDS, Layer
from fleetprof.engine.memory.valid_ranges import valid_ranges
from fleetprof.records.results import WINDOW_NS

Row = dict[str, Any]


def holder_rows(ledger: Ledger, most: int) -> list[Row]:
    """The live blocks of every layer, and the runtime blocks at the peak if that is new."""
    standing = ledger.standing
    rows = [row | {"moment": "last"} for row in _holders(ledger, ledger.holdings, most)]
    if (peak := ledger.holdings_at_peak) is not None:
        is_usage = ledger.tags.layers[: len(peak)] == Layer.RUNTIME
        usage = Columns(**{name: values * is_usage for name, values in peak.arrays.items()})
        # A new peak is always higher, so its height orders peaks of one time.
        when = _when(standing.peak_ns, standing.peak_bytes)
        rows += [row | when | {"moment": "peak"} for row in _holders(ledger, usage, most)]
    return rows


def _holders(ledger: Ledger, holdings: Columns, most: int) -> list[Row]:
    """The largest by name, and the rest by purpose. An empty row stands for no holder at all."""
    tags, order = ledger.tags.all(), np.argsort(-holdings["bytes"], kind="stable")
    sums: dict[tuple[str, ...], tuple[int, int]] = {}
    for place, number in enumerate(order[holdings["blocks"][order] > 0].tolist()):
        tag = tags[number] if place < most else (*tags[number][:2], OTHER)
        blocks, size = sums.get(tag, (0, 0))
        sums[tag] = blocks + int(holdings["blocks"][number]), size + int(holdings["bytes"][number])
    now = _when(ledger.standing.time_ns, ledger.standing.events)
    return [
        dict(zip(TAG_FIELDS, tag, strict=False)) | {"blocks": blocks, "bytes": size} | now
        for tag, (blocks, size) in (sums or {(): (0, 0)}).items()
    ]


def range_row(ledger: Ledger, most: int) -> Row:
    starts, stops = valid_ranges(ledger.live_blocks(), ledger.tags)
    sizes = stops - starts
    return {
        "range_starts": starts[:most].tolist(),
        "range_sizes": sizes[:most].tolist(),
        "count": len(starts),
        "bytes": int(sizes.sum()),
        **_when(ledger.standing.time_ns, ledger.standing.events),
    }


def _when(time_ns: int, sequence: int) -> Row:
    return {"window_ns": time_ns // WINDOW_NS * WINDOW_NS, "end_ns": time_ns, "sequence": sequence}
