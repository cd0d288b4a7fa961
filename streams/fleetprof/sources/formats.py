"""The formats that can be read. A new reader is one more row of FORMATS."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fleetprof.errors import BadInputError
from fleetprof.records.framing import Recording
from fleetprof.sources.context import Context
from fleetprof.sources.database import is_sqlite
from fleetprof.sources.folders import INTERMEDIATE_DB, SLICE, UNIFIED_DB, intermediate_dbs_in, raw_slices_in
from fleetprof.sources.intermediate_dbs import read_intermediate_dbs
from fleetprof.sources.jsonl import holds_records, read_jsonl
from fleetprof.sources.kineto import read_kineto
from fleetprof.sources.kineto_json import TRACE_NAME, holds_trace
from fleetprof.sources.memory_csv import holds_memory_table, read_memory_csvs
from fleetprof.sources.memory_scope import holds_dump, read_memory_scope
from fleetprof.sources.msmonitor import (
    DB_NAME,
    JSONL_NAME,
    holds_events,
    read_msmonitor_db,
    read_msmonitor_jsonl,
)
from fleetprof.sources.msprof_op import read_msprof_op
from fleetprof.sources.msprof_op_tables import BASIC_INFO
from fleetprof.sources.raw.reader import read_raw
from fleetprof.sources.task_csv import read_task_csv
from fleetprof.sources.unified_db import read_unified_db


@dataclass(frozen=True)
class Format:
    # How messages name its files.
    title: str
    # The names that a search of a folder takes up.
    file_name: re.Pattern[str]
    # Raises BadInputError when nothing can be read.
    read: Callable[[Sequence[Path], Context], list[Recording]]
    # The names that the profiler gives: such files in one capture hold the same run. None if it is no export.
    export_name: re.Pattern[str] | None = None
    # Where the name says too little, a look inside.
    confirms: Callable[[Path], bool] = lambda _: True
    # For a format that is spread over a capture's folders, and is read only as a whole: its files there.
    parts_in: Callable[[Path], list[Path]] | None = None


def _name(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


OP_SUMMARY = Format(
    "op_summary*.csv",
    _name(r"op_summary.*\.csv"),
    read_task_csv,
    _name(r"op_summary(_slice_\d+|_\d{14})+\.csv"),
)
DB = Format(
    "unified db", UNIFIED_DB, read_unified_db, _name(r"(msprof_\d{14}|ascend_\w+_profiler(_\d+)?)\.db")
)
KERNEL_DETAILS = Format(
    "kernel_details.csv", _name(r"kernel_details.*\.csv"), read_task_csv, _name(r"kernel_details\.csv")
)
RAW = Format("raw slices", SLICE, read_raw, SLICE, parts_in=raw_slices_in)
INTERMEDIATE_DBS = Format(
    "intermediate dbs", INTERMEDIATE_DB, read_intermediate_dbs, INTERMEDIATE_DB, parts_in=intermediate_dbs_in
)
JSONL = Format("*.jsonl of records", _name(r".*\.(jsonl|ndjson)"), read_jsonl, confirms=holds_records)
MSMONITOR = Format("msMonitor's JSONL", JSONL_NAME, read_msmonitor_jsonl)
MSMONITOR_DB = Format("msMonitor's db", DB_NAME, read_msmonitor_db)
KINETO = Format("PyTorch traces", _name(r".*\.json(\.gz)?"), read_kineto, TRACE_NAME, holds_trace)
MSPROF_OP = Format("msprof op's OpBasicInfo.csv", BASIC_INFO, read_msprof_op, BASIC_INFO)
_MEMORY_TABLE = "(memory_record|operator_memory|npu_module_mem)"
MEMORY_CSV = Format(
    "memory tables",
    _name(rf"{_MEMORY_TABLE}.*\.csv"),
    read_memory_csvs,
    _name(rf"{_MEMORY_TABLE}(_slice_\d+|_\d{{14}})*\.csv"),
)
MEMORY_SCOPE = Format(
    "msMemScope dumps", _name(r"(memscope|leaks).*\.csv"), read_memory_scope, confirms=holds_dump
)
MEMORY_FORMATS = (MEMORY_CSV, MEMORY_SCOPE)

# Best first. Only raw slices have both the whole of a device's total and each replay's own PMU.
# op_summary has msprof's own numbers and every column.
# kernel_details drops ids and PMU at level 0, which the db keeps. Intermediate dbs give no communication ops.
FORMATS = (
    RAW,
    OP_SUMMARY,
    DB,
    KERNEL_DETAILS,
    INTERMEDIATE_DBS,
    MSMONITOR,
    MSMONITOR_DB,
    MSPROF_OP,
    JSONL,
    KINETO,
    *MEMORY_FORMATS,
)


def format_found(path: Path) -> Format | None:
    """The format of a file met in a folder, or None if it is unrelated."""
    found = next((f for f in FORMATS if not f.parts_in and f.file_name.fullmatch(path.name)), None)
    try:
        return found if found and found.confirms(path) else None
    except (BadInputError, OSError):
        # Its reader names the cause.
        return found


def format_named(path: Path) -> Format:
    """The format of a file that the user named, whatever it is called."""
    if BASIC_INFO.fullmatch(path.name):
        return MSPROF_OP
    if is_sqlite(path) or path.suffix.lower() == ".db":
        return MSMONITOR_DB if DB_NAME.fullmatch(path.name) else DB
    if holds_trace(path):
        return KINETO
    if holds_events(path):
        return MSMONITOR
    if JSONL.file_name.fullmatch(path.name) or holds_records(path):
        return JSONL
    if KINETO.file_name.fullmatch(path.name):
        return KINETO
    if holds_dump(path):
        return MEMORY_SCOPE
    if MEMORY_CSV.file_name.fullmatch(path.name) or holds_memory_table(path):
        return MEMORY_CSV
    return KERNEL_DETAILS if KERNEL_DETAILS.file_name.fullmatch(path.name) else OP_SUMMARY
