"""Parses msMonitor's JSON lines. Arrow takes them in bulk; orjson looks only at a text that it refuses."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
import polars as pl
import pyarrow as pa
import pyarrow.json

from fleetprof.records.json_parser import MAX_LINE_BYTES, one_object_a_line
from fleetprof.records.kinds import REQUIRED, Field
from fleetprof.records.rules import checked_values
from fleetprof.sources.context import RowProblems
from fleetprof.sources.mspti_activity import split_activity

_TEXT, _NUMBER = pa.large_string(), pa.int64()
_MOST_COUNT = 2**63 - 2

# msMonitor's name for a field, ours, and its type.
_FIELDS = {
    "kind": ("kind", _TEXT),
    "name": ("op_name", _TEXT),
    "startNs": ("start_ns", _NUMBER),
    "endNs": ("end_ns", _NUMBER),
    "deviceId": ("device", _NUMBER),
    "streamId": ("stream", _NUMBER),
    "type": ("task_type", _TEXT),
    "count": ("count", pa.uint64()),
    "dataType": ("dtype", _TEXT),
    "commName": ("group", _TEXT),
    "algType": ("algorithm", _TEXT),
}
_NEEDED = ("name", "startNs", "endNs", "deviceId")
_SCHEMA = pa.schema((name, type) for name, (_, type) in _FIELDS.items())
_PARSING = pyarrow.json.ParseOptions(explicit_schema=_SCHEMA, unexpected_field_behavior="ignore")
_LIMITS = {_TEXT: MAX_LINE_BYTES, _NUMBER: 2**63 - 1, pa.uint64(): 2**64 - 1}
_CHECKS = [
    Field(name, type, "", REQUIRED if name in _NEEDED else None, _LIMITS[type])
    for name, (_, type) in _FIELDS.items()
]

_EVENTS = ["kernel", "communication"]
_STOP = "rank_device_map"
_BOOKKEEPING = [_STOP, "parallel_group_info"]


@dataclass
class Events:
    # Kernels and communication ops, as `records_by_device` takes them.
    rows: pl.DataFrame
    lines: int
    # Whether the line is there that msMonitor writes when it stops.
    stopped: bool
    # Markers, API calls and whatever else we have no record for, by kind.
    unread: Counter[str]
    # No line was refused or left unread.
    is_all_read: bool


def parse_lines(text: bytes, lines_before: int, problems: RowProblems) -> Events:
    """Each line ends in a line feed."""
    bounds = np.concatenate([[0], np.flatnonzero(np.frombuffer(text, "u1") == ord("\n")) + 1])
    rows, refused = _in_bulk(text, bounds), 0
    if rows is None:
        rows, faults = _line_by_line(text)
        problems.add(faults.with_columns(pl.col("number") + lines_before))
        refused = faults.height
    kind = pl.col("kind")
    rows = rows.rename({name: ours for name, (ours, _) in _FIELDS.items()})
    events = rows.filter(kind.is_in(_EVENTS)).with_columns(
        pl.col("number") + lines_before,
        communication=kind == "communication",
        # An unknown count is the greatest unsigned number.
        count=pl.when(pl.col("count") <= _MOST_COUNT).then("count").cast(pl.Int64),
    )
    sound, faulty = split_activity(events.drop("kind"))
    problems.add(faulty)
    unread = rows.filter(~kind.is_in([*_EVENTS, *_BOOKKEEPING])).group_by("kind").len()
    stopped = bool((rows["kind"] == _STOP).any())
    is_all_read = not (refused or faulty.height or unread.height)
    return Events(sound.drop("number"), len(bounds) - 1, stopped, Counter(dict(unread.rows())), is_all_read)


def _in_bulk(text: bytes, bounds: np.ndarray) -> pl.DataFrame | None:
    every_line = np.arange(len(bounds) - 1)
    if not one_object_a_line(text, bounds, every_line):
        return None
    try:
        reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1)
        table = pyarrow.json.read_json(pa.BufferReader(text), reading, _PARSING)
        table.validate(full=True)
    except pa.ArrowException:
        return None
    rows = (
        pl.DataFrame(table)
        .with_columns(pl.col("kind").str.strip_chars().str.to_lowercase())
        .with_row_index("number", 1)
    )
    lacking = pl.col("kind").is_in(_EVENTS) & pl.any_horizontal(pl.col(*_NEEDED).is_null())
    is_whole = rows.height == len(every_line) and rows.filter(pl.col("kind").is_null() | lacking).is_empty()
    return rows if is_whole else None


def _line_by_line(text: bytes) -> tuple[pl.DataFrame, pl.DataFrame]:
    rows, faults = [], []
    for number, line in enumerate(text.split(b"\n"), 1):
        if line.strip():
            try:
                rows.append(_checked_line(line) | {"number": number})
            except orjson.JSONDecodeError as error:
                faults.append((number, f"not JSON, or cut short: {error.msg}, at column {error.colno}"))
            except ValueError as error:
                faults.append((number, str(error)))
    table = pa.Table.from_pylist(rows, _SCHEMA.append(pa.field("number", pa.uint32())))
    return pl.DataFrame(table), pl.DataFrame(faults, {"number": int, "cause": str}, orient="row")


def _checked_line(line: bytes) -> dict[str, Any]:
    if len(line) > MAX_LINE_BYTES:
        raise ValueError(f"the line is longer than {MAX_LINE_BYTES} bytes")
    event = orjson.loads(line)
    fields = {name.lower(): value for name, value in event.items()} if type(event) is dict else {}
    if type(kind := fields.get("kind")) is not str:
        raise ValueError("an event must be a JSON object with a `kind`")
    if (kind := kind.strip().lower()) not in _EVENTS:
        return {"kind": kind[:40]}
    return checked_values(_CHECKS, {name: fields.get(name.lower()) for name in _FIELDS}) | {"kind": kind}


def session_id(rows: pl.DataFrame) -> str:
    """Hashes a run's first event, so that it is the same wherever the files lie and however they are read."""
    first = rows.select("device", "op_name", "start_ns", "end_ns").row(0)
    return hashlib.blake2b(orjson.dumps(first), digest_size=8).hexdigest()


def about_unread(unread: Counter[str]) -> str:
    kinds = ", ".join(kind[:40] for kind, _ in unread.most_common(5))
    return f"only kernels and communication ops are read, and not its other lines ({kinds})"
