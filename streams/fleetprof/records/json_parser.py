"""Parses JSON lines: Arrow takes them in bulk, and orjson looks only at blocks that it refuses."""

import numpy as np
import orjson
import polars as pl
import pyarrow as pa
import pyarrow.json

from fleetprof.records.kinds import KINDS, SESSION, SOURCE_FIELDS, TABLE_KINDS
from fleetprof.records.rules import checked_values
from fleetprof.records.session import Session

MAX_LINE_BYTES = 2**20
# A bad line sends only its own block down the slow path.
_BLOCK_BYTES = 2**20

_BULK_FIELDS = {spec.name: spec for kind in TABLE_KINDS.values() for spec in (*SOURCE_FIELDS, *kind.fields)}
_BULK_SCHEMA = pa.schema([("kind", pa.large_string()), *((n, spec.type) for n, spec in _BULK_FIELDS.items())])
_PARSING = pyarrow.json.ParseOptions(explicit_schema=_BULK_SCHEMA, unexpected_field_behavior="ignore")


def line_bounds(text: bytes) -> np.ndarray:
    """Where each line starts, and where the last one ends."""
    return np.append(0, np.flatnonzero(np.frombuffer(text, "u1") == ord("\n")) + 1)


class Parser:
    def __init__(self) -> None:
        # By line, from 0.
        self.faults: dict[int, str] = {}
        self.sessions: dict[int, Session] = {}

    def parse(self, text: bytes) -> pa.Table:
        """A row for each line that has the right types, with its number in `order`."""
        bounds = line_bounds(text)
        cuts = np.unique(
            np.searchsorted(bounds[1:], np.arange(0, bounds[-1], _BLOCK_BYTES), side="right")
        ).tolist()
        return pa.concat_tables(
            self._parse_block(text, bounds[first : stop + 1], first)
            for first, stop in zip(cuts, [*cuts[1:], len(bounds) - 1], strict=True)
        )

    def _parse_block(self, text: bytes, bounds: np.ndarray, first_line: int) -> pa.Table:
        block = pa.py_buffer(text).slice(int(bounds[0]), int(bounds[-1] - bounds[0]))
        # An empty line is its line feed and perhaps a carriage return.
        filled = np.flatnonzero(np.diff(bounds) > 2)
        table = _parse_in_bulk(block, len(filled)) if one_object_a_line(text, bounds, filled) else None
        if table is None:
            lines = enumerate(block.to_pybytes().split(b"\n"), first_line)
            repaired = {number: clean for number, line in lines if (clean := self._check_line(number, line))}
            table = (
                _read(pa.py_buffer(b"\n".join(repaired.values()))) if repaired else _BULK_SCHEMA.empty_table()
            )
            return table.append_column("order", pa.array(repaired.keys(), pa.uint32()))
        for row in filled[pl.Series(table["kind"]).eq(SESSION.name).to_numpy()].tolist():
            self._check_line(first_line + row, text[bounds[row] : bounds[row + 1]])
        return table.append_column("order", pa.array(filled + first_line, pa.uint32()))

    def _check_line(self, number: int, line: bytes) -> bytes | None:
        """The line as the bulk parser likes it, or None if it is empty or refused."""
        if not line.strip():
            return None
        try:
            if len(line) > MAX_LINE_BYTES:
                raise ValueError(f"the line is longer than {MAX_LINE_BYTES} bytes")
            record = orjson.loads(line)
            if type(record) is not dict:
                raise ValueError("a record must be a JSON object")
            record = {name.lower(): value for name, value in record.items()}
            name = record.get("kind")
            if type(name) is not str or (kind := KINDS.get(name.lower())) is None:
                raise ValueError(f"`kind` must be one of {', '.join(KINDS)}")
            source, values = checked_values(SOURCE_FIELDS, record), checked_values(kind.fields, record)
        except orjson.JSONDecodeError as error:
            self.faults[number] = f"not JSON: {error.msg}, at column {error.colno}"
        except ValueError as error:
            self.faults[number] = str(error)
        else:
            if kind is SESSION:
                self.sessions[number], values = Session(**values), {}
            return orjson.dumps({"kind": kind.name, **source, **values})
        return None


def one_object_a_line(text: bytes, bounds: np.ndarray, filled: np.ndarray) -> bool:
    """Arrow ignores line ends, so that its rows are our lines only if each line looks like one object."""
    data, lengths = np.frombuffer(text, "u1"), np.diff(bounds)
    last = bounds[filled + 1] - 2
    last -= data[last] == ord("\r")
    return bool(
        len(filled)
        and lengths.max() <= MAX_LINE_BYTES
        and (data[bounds[filled]] == ord("{")).all()
        and (data[last] == ord("}")).all()
    )


def _read(block: pa.Buffer) -> pa.Table:
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=block.size + 1)
    return pyarrow.json.read_json(pa.BufferReader(block), reading, _PARSING)


def _parse_in_bulk(block: pa.Buffer, lines: int) -> pa.Table | None:
    try:
        table = _read(block)
        table.validate(full=True)
    except pa.ArrowException:
        return None
    known = pl.Series(table["kind"]).is_in(list(KINDS)).fill_null(False).all()
    return table if known and table.num_rows == lines else None
