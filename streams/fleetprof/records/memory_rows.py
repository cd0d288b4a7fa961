"""The columns of the result rows about memory, and the names that readers and the engine share."""

from typing import Any

import polars as pl

# The component under which the ledger's live bytes appear.
LEDGER = "ledger"
# PyTorch's caching allocator, as both the origin of events and the component of samples.
PYTORCH = "PyTorch"
# The origin of blocks that a framework's pool cuts from runtime blocks which are reported too.
POOL = "POOL"
# Device addresses have 48 bits. A reader of a format without addresses numbers its blocks from here.
FIRST_ASSIGNED_ADDRESS = 2**62
# A session label, which is `rounded` when a spreadsheet has destroyed the times of its memory records.
ROUNDED_TIMES_LABEL = "memory_times"

# `end_ns` is the time of the last value, and `sequence` orders a source's values of one time.
_LATEST = dict.fromkeys(("end_ns", "sequence"), pl.Int64)

MEASURES = ("allocated", "reserved")
USAGE_COLUMNS: dict[str, Any] = {
    "component": pl.String,
    **{f"{measure}_{part}_bytes": pl.Int64 for measure in MEASURES for part in ("min", "max", "last")},
    "capacity_bytes": pl.Int64,
    **_LATEST,
    # True for the ledger once it has missed events.
    "incomplete": pl.Boolean,
}

LEDGER_FAULTS = ("illegal_frees", "double_frees", "double_mallocs", "outside_accesses")
# `unknown` stands for what would be a fault if the ledger had seen every event.
LEDGER_COUNTS = ("mallocs", "frees", "accesses", *LEDGER_FAULTS, "unknown_frees", "unknown_accesses")
LEDGER_COLUMNS: dict[str, Any] = dict.fromkeys(LEDGER_COUNTS, pl.Int64)

# Snapshots, of which each source's latest holds. `moment` is `peak` or `last`.
HOLDER_COLUMNS: dict[str, Any] = {
    **dict.fromkeys(("moment", "origin", "purpose", "owner"), pl.String),
    **dict.fromkeys(("blocks", "bytes"), pl.Int64),
    **_LATEST,
}
# `count` and `bytes` cover all ranges, even where the lists are cut short.
RANGE_COLUMNS: dict[str, Any] = {
    **dict.fromkeys(("range_starts", "range_sizes"), pl.List(pl.Int64)),
    **dict.fromkeys(("count", "bytes"), pl.Int64),
    **_LATEST,
}

BUFFER_COLUMNS: dict[str, Any] = {
    "architecture": pl.String,
    **dict.fromkeys(("count", "attempted_records", "dropped_records", "needed_bytes"), pl.Int64),
}
