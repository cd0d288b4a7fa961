"""Reads the memory tables of a unified db."""

from pathlib import Path

import polars as pl

from fleetprof.records.kinds import MEMORY_EVENT, MEMORY_SAMPLE, Kind
from fleetprof.sources.context import Context, RowProblems
from fleetprof.sources.database import Database
from fleetprof.sources.memory_ops import (
    GRAPH_ENGINE,
    allocation_events,
    allocation_samples,
    origin_of,
    sound_allocations,
)
from fleetprof.sources.memory_tables import MODULE_PREFIX, MemoryTables, sound

# The db's name for a column, and ours.
_COLUMNS = {
    "MEMORY_RECORD": {
        "component": "component",
        "timestamp": "time_ns",
        "totalAllocated": "allocated_bytes",
        "totalReserved": "reserved_bytes",
    },
    "OP_MEMORY": {
        "name": "owner",
        "size": "size",
        "allocationTime": "time_ns",
        "releaseTime": "release_ns",
        "allocationTotalAllocated": "allocated_bytes",
        "allocationTotalReserved": "reserved_bytes",
        "allocationTotalActive": "active_bytes",
        "releaseTotalAllocated": "release_allocated_bytes",
        "releaseTotalReserved": "release_reserved_bytes",
    },
    "NPU_MEM": {"type": "type", "ddr": "ddr", "hbm": "hbm", "timestampNs": "time_ns"},
    "NPU_MODULE_MEM": {"moduleId": "module", "timestampNs": "time_ns", "totalReserved": "reserved_bytes"},
    "NPU_OP_MEM": {
        "operatorName": "owner",
        "addr": "address",
        "type": "type",
        "size": "size",
        "timestampNs": "time_ns",
        "totalAllocate": "allocated_bytes",
        "totalReserve": "reserved_bytes",
    },
}


def memory_in_db(path: Path, context: Context) -> MemoryTables:
    with Database(path) as db, RowProblems(path, context) as problems:
        if not any(map(db.columns, _COLUMNS)):
            return MemoryTables()
        return _Reader(db, problems).memory()


class _Reader:
    def __init__(self, db: Database, problems: RowProblems) -> None:
        self._db = db
        self._problems = problems
        self._strings = self._names("STRING_IDS", "value")
        # Older schemas keep these words in a table of their own.
        self._types = self._names("ENUM_MEMORY") if db.columns("ENUM_MEMORY") else self._strings

    def memory(self) -> MemoryTables:
        type_name = _named("type", self._types)
        module = _named("module", self._names("ENUM_MODULE")).fill_null(pl.col("module").cast(pl.String))
        recorded = self._sound("MEMORY_RECORD", MEMORY_SAMPLE, component=_named("component", self._strings))
        whole = self._sound(
            "NPU_MEM",
            MEMORY_SAMPLE,
            component=type_name.replace({"app": "APP", "device": "Device"}),
            reserved_bytes=pl.col("ddr") + pl.col("hbm"),
        )
        modules = self._sound("NPU_MODULE_MEM", MEMORY_SAMPLE, component=MODULE_PREFIX + module)
        memory, owner = MemoryTables(samples=[recorded, whole, modules]), _named("owner", self._strings)

        # OP_MEMORY repeats what NPU_OP_MEM says about the graph engine, in rows without active bytes.
        ops = self._rows("OP_MEMORY").with_columns(
            owner=owner, origin=origin_of(pl.col("active_bytes").is_null())
        )
        if ops.height:
            allocations = sound_allocations(ops, self._problems, "OP_MEMORY row")
            events, totals = allocation_events(allocations), allocation_samples(allocations)
        else:
            op = type_name.replace({"allocate": "malloc", "release": "free"})
            events = self._sound(
                "NPU_OP_MEM",
                MEMORY_EVENT,
                op=op,
                owner=owner,
                origin=pl.lit(GRAPH_ENGINE),
                midway=pl.lit(True),
            )
            # Some times cover several mallocs and frees of one block, which can only have taken turns.
            turn = pl.int_range(pl.len()).over("device", "address", "time_ns", "op")
            events = events.sort("time_ns", turn, maintain_order=True)
            totals = events.rename({"origin": "component"})
        memory.events.append(events)
        if recorded.is_empty():
            memory.samples.append(totals)
        return memory

    def _names(self, table: str, column: str = "name") -> pl.DataFrame:
        return self._db.read(table, {"id": int, column: str}).drop_nulls().unique("id")

    def _rows(self, table: str) -> pl.DataFrame:
        names = _COLUMNS[table] | {"deviceId": "device"}
        return self._db.read(table, dict.fromkeys(names, int)).rename(names).with_row_index("number", 1)

    def _sound(self, table: str, kind: Kind, **columns: pl.Expr) -> pl.DataFrame:
        return sound(self._rows(table).with_columns(**columns), kind, self._problems, f"{table} row")


def _named(column: str, names: pl.DataFrame) -> pl.Expr:
    return pl.col(column).replace_strict(*names, default=None, return_dtype=pl.String)
