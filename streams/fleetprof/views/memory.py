"""Each session's memory in one row: how much is in use, how much was at most, and what went wrong."""

import polars as pl

from fleetprof.engine.memory.sums import BUFFER_SUMS, LEDGER_SUMS
from fleetprof.records.memory_rows import LEDGER_COUNTS
from fleetprof.records.results import ORIGIN
from fleetprof.views.memory_blocks import holders
from fleetprof.views.memory_rules import SOURCE_ORDER, fragmentation, layouts, usage_by_component
from fleetprof.views.view import Selection, View
from fleetprof.wording import plural, printable

_MIB = 2**20
_SHOWN = {
    "Component": "component",
    "Live": "live_bytes",
    "Peak": "peak_bytes",
    "Peak Reserved": "peak_reserved_bytes",
    "Fragmentation": "peak_fragmentation_percent",
    "Illegal Frees": "illegal_frees",
    "Outside Accesses": "outside_accesses",
}
_MORE = {
    "Reserved": "reserved_bytes",
    "Capacity": "capacity_bytes",
    "Live Blocks": "live_blocks",
    **{name.replace("_", " ").title(): name for name in (*LEDGER_COUNTS, "dropped_records")},
    "Needed Buffer(MiB)": "needed_buffer_mib",
}
_NEEDED_MIB = pl.col("needed_bytes") // _MIB + 1


def memory(selection: Selection, quantiles: bool) -> View:
    usage, buffers = usage_by_component(selection).lazy(), selection.by_device("record_buffer")
    live = holders(selection).filter(moment="last").group_by("source", "origin", "purpose")
    parts = [
        usage.drop_nulls("allocated_max_bytes")
        .unique("source", keep="first")
        .select("source", "component", live_bytes="allocated_last_bytes", peak_bytes="allocated_max_bytes"),
        usage.drop_nulls("reserved_max_bytes")
        .unique("source", keep="first")
        .select(
            "source",
            reserved_component="component",
            reserved_bytes="reserved_last_bytes",
            peak_reserved_bytes="reserved_max_bytes",
            fragmentation_percent=fragmentation("last"),
            peak_fragmentation_percent=fragmentation("max"),
        ),
        usage.group_by("source").agg(pl.max("capacity_bytes"), ledger_incomplete=pl.col("incomplete").any()),
        selection.scan("ledger").group_by("source").agg(LEDGER_SUMS),
        live.agg(pl.sum("blocks", "bytes"))
        .sort(-pl.col("bytes"), "origin", "purpose")
        .group_by("source")
        .agg(live_blocks=pl.sum("blocks"), live_by_purpose=pl.struct("purpose", "origin", "blocks", "bytes")),
        buffers.group_by("source")
        .agg(BUFFER_SUMS)
        .select("source", "dropped_records", needed_buffer_mib=_NEEDED_MIB),
    ]
    rows = pl.concat([usage.select(*ORIGIN), buffers.select(*ORIGIN)]).unique("source", keep="first")
    for part in parts:
        rows = rows.join(part, "source", "left")
    has_ledger = pl.col("mallocs").is_not_null()
    data = (
        rows.with_columns(
            pl.when(has_ledger).then(pl.col("live_blocks").fill_null(0)),
            pl.when(has_ledger).then("ledger_incomplete"),
        )
        .drop("source")
        .sort(SOURCE_ORDER)
        .collect()
    )
    notes = [*_ledger_notes(data), *_buffer_notes(buffers)]
    return View("Memory", data, layouts(data, _SHOWN | _MORE)[0], layouts(data, _SHOWN)[1], notes)


def _ledger_notes(data: pl.DataFrame) -> list[str]:
    notes = []
    if frees := int(data["double_frees"].sum()):
        notes.append(f"Among the illegal frees: {plural(frees, 'double free')}.")
    if mallocs := int(data["double_mallocs"].sum()):
        notes.append(f"{plural(mallocs, 'malloc')} named a block that was live, which keeps its first size.")
    frees, accesses = (int(data[name].sum()) for name in ("unknown_frees", "unknown_accesses"))
    if frees or accesses:
        notes.append(
            f"Not judged, as the ledger began midway or missed events: {plural(frees, 'free')} and "
            f"{plural(accesses, 'access event')} of blocks that it does not know."
        )
    if blocks := int(data["live_blocks"].sum()):
        notes.append(f"Still live: {plural(blocks, 'block')}. --view memory-holders lists them by purpose.")
    return notes


def _buffer_notes(buffers: pl.LazyFrame) -> list[str]:
    overflows = buffers.group_by("architecture").agg(BUFFER_SUMS).filter(pl.col("dropped_records") > 0)
    rows = overflows.sort("architecture").select(
        "architecture", "dropped_records", "attempted_records", _NEEDED_MIB
    )
    return [
        f"Record buffers of {printable(architecture)} dropped {dropped:,} of {plural(attempted, 'record')}"
        + (f": {needed:,} MiB a buffer would have held them." if needed else ".")
        for architecture, dropped, attempted, needed in rows.collect().rows()
    ]
