"""Merges durations with their sketches, in bounded memory however long the range is."""

from collections.abc import Sequence

import polars as pl

from fleetprof.engine.merging import merge_durations
from fleetprof.records.results import DURATIONS

_ROWS_A_BATCH = 1_500_000


def merged_durations(rows: pl.LazyFrame, keys: Sequence[str]) -> pl.DataFrame:
    rows = rows.select(*keys, *DURATIONS)
    merged = pl.DataFrame(schema=rows.collect_schema())
    for batch in rows.collect_batches(chunk_size=_ROWS_A_BATCH, maintain_order=False):
        merged = merge_durations(pl.concat([merged, batch]).lazy(), keys).collect()
    return merged
