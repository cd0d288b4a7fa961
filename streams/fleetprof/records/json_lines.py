"""JSON records, one object a line. Arrow parses them in bulk; orjson looks only at lines that it refuses."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field

import numpy as np
import orjson
import polars as pl
import pyarrow as pa
import pyarrow.json

from fleetprof.records.columns import Records
from fleetprof.records.kinds import KINDS, NO_ID, SESSION, SESSION_END, SOURCE_FIELDS, TABLE_KINDS
from fleetprof.records.rules import checked_values, field_faults, record_faults, split_faulty
from fleetprof.records.session import Session, Source

MAX_LINE_BYTES = 2**20
# A bad line sends only its own block down the slow path.
_BLOCK_BYTES = 2**20

_SOURCE_COLUMNS = [spec.name for spec in SOURCE_FIELDS]
_BULK_FIELDS = {spec.name: spec for kind in TABLE_KINDS.values() for spec in (*SOURCE_FIELDS, *kind.fields)}
_BULK_SCHEMA = pa.schema([("kind", pa.large_string()), *((n, spec.type) for n, spec in _BULK_FIELDS.items())])
_PARSING = pyarrow.json.ParseOptions(explicit_schema=_BULK_SCHEMA, unexpected_field_behavior="ignore")


@dataclass
class Stretch:
    """A source's records up to a `session_end`, or to the end of the text."""

    source: Source
    records: Records = field(default_factory=Records)
    session: Session | None = None
    ends: bool = False


class JsonLines:
    """Takes text in pieces of whole lines, then gives its records by source. Lines count from 0."""

    def __init__(self) -> None:
        self.lines = 0
        self._faults: dict[int, str] = {}
        self._rows: dict[str, list[pl.DataFrame]] = {}
        self._sessions: dict[int, Session] = {}

    def feed(self, text: bytes) -> None:
        """Parses lines that each end in a line feed."""
        ends = np.flatnonzero(np.frombuffer(text, "u1") == ord("\n")) + 1
        cuts = np.unique(np.searchsorted(ends, np.arange(0, len(text), _BLOCK_BYTES), side="right"))
        bounds = np.concatenate([[0], ends])
        tables = []
        for first, stop in zip(cuts.tolist(), [*cuts[1:].tolist(), len(ends)], strict=True):
            tables.append(self._parse_block(text, bounds[first : stop + 1], self.lines + first))
        self.lines += len(ends)
        if tables:
            self._keep(pa.concat_tables(tables))

    def take_faults(self) -> list[tuple[int, str]]:
        """The lines refused since the last call, each with its cause."""
        faults, self._faults = sorted(self._faults.items()), {}
        return faults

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
            self._faults[number] = f"not JSON: {error.msg}, at column {error.colno}"
        except ValueError as error:
            self._faults[number] = str(error)
        else:
            if kind is SESSION:
                self._sessions[number], values = Session(**values), {}
            return orjson.dumps({"kind": kind.name, **source, **values})
        return None

    def _keep(self, table: pa.Table) -> None:
        kinds = pl.Series(table["kind"])
        for name in kinds.unique().to_list():
            kind = KINDS[name]
            wanted = [
                s.name for s in kind.fields if name in TABLE_KINDS and (s.required or _used(table, s.name))
            ]
            rows = pl.DataFrame(table.select(["order", *_SOURCE_COLUMNS, *wanted])).filter(kinds == name)
            rows, faulty = split_faulty(rows, field_faults(SOURCE_FIELDS) | record_faults(kind, wanted))
            self._faults = dict(faulty.select("order", "cause").iter_rows()) | self._faults
            self._rows.setdefault(name, []).append(rows)

    def stretches(self) -> list[Stretch]:
        """Everything parsed so far, with each source's stretches in order."""
        rows = {name: pl.concat(parts, how="diagonal") for name, parts in self._rows.items()}
        if SESSION.name in rows:
            rows[SESSION.name] = rows[SESSION.name].filter(pl.col("order").is_in(list(self._sessions)))
        rows = {name: part for name, part in rows.items() if part.height}
        if not rows:
            return []
        stretches, stretch_of_line = _find_stretches(rows, self.lines)
        for name, part in rows.items():
            owners = stretch_of_line[part["order"].to_numpy()]
            if name == SESSION.name:
                for owner, line in zip(owners.tolist(), part["order"], strict=True):
                    stretches[owner].session = self._sessions[line]
            elif name in TABLE_KINDS:
                whole = Records.of(**{name: part.drop(_SOURCE_COLUMNS)})  # type: ignore[arg-type]
                table = whole.tables[name].take(np.argsort(owners, kind="stable"))
                stops = np.cumsum(np.bincount(owners)).tolist()
                for stretch, start, stop in zip(stretches, [0, *stops], stops, strict=False):
                    if stop > start:
                        stretch.records.tables[name] = table[start:stop]
                        stretch.records.shared |= whole.shared
        return stretches


def _find_stretches(rows: dict[str, pl.DataFrame], lines: int) -> tuple[list[Stretch], np.ndarray]:
    """Empty stretches in order of their first line, and for each line the number of its own."""
    ends = pl.col("ends")
    placed = pl.concat(
        part.select("order", *_SOURCE_COLUMNS, ends=pl.lit(name == SESSION_END.name))
        for name, part in rows.items()
    ).with_columns(group=pl.struct(_SOURCE_COLUMNS).hash())
    if SESSION_END.name in rows:
        placed = placed.sort("order").with_columns(pl.col("group") + (ends.cum_sum() - ends).over("group"))
    groups = (
        placed.group_by("group").agg(pl.first(*_SOURCE_COLUMNS), ends.any(), pl.min("order")).sort("order")
    )
    numbers = placed["group"].replace_strict(groups["group"], pl.arange(groups.height, eager=True))
    stretch_of_line = np.zeros(lines, "u4")
    stretch_of_line[placed["order"].to_numpy()] = numbers.to_numpy()
    found = groups.select(*_SOURCE_COLUMNS, ends).iter_rows()
    return [Stretch(Source(*source), ends=ended) for *source, ended in found], stretch_of_line


def _used(table: pa.Table, column: str) -> bool:
    return bool(table[column].null_count < table.num_rows)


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


def encode_lines(
    source: Source, records: Records, session: Session | None = None, ends: bool = False
) -> bytes:
    """The same records as JSON lines, in their order."""
    origin = asdict(source)
    lines = [orjson.dumps({"kind": SESSION.name, **origin, **asdict(session)}) + b"\n"] if session else []
    if records.tables:
        placed = pl.concat(_encode_tables(source, records, TABLE_KINDS)).sort("order", maintain_order=True)
        lines.append(placed["line"].str.join("\n").item().encode() + b"\n")
    if ends:
        lines.append(orjson.dumps({"kind": SESSION_END.name, **origin}) + b"\n")
    return b"".join(lines)


def _encode_tables(source: Source, records: Records, kinds: Iterable[str]) -> Iterator[pl.DataFrame]:
    for name in kinds:
        if name in records.tables:
            rows = records.rows(name)
            # A field that is at its default throughout is left out.
            given = [
                pl.col(spec.name).replace(NO_ID, None) if spec.default == NO_ID else pl.col(spec.name)
                for spec in TABLE_KINDS[name].fields
                if spec.required or not rows[spec.name].eq_missing(spec.default).all()
            ]
            head = [pl.lit(value).alias(key) for key, value in {"kind": name, **asdict(source)}.items()]
            yield rows.select("order", line=pl.struct(*head, *given).struct.json_encode())
