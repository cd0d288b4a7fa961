"""JSON records, one object a line: from text to each source's records, and back."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from functools import cache
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np
import orjson
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from fleetprof.records.columns import Records, distinct_rows
from fleetprof.records.json_parser import Parser, line_bounds
from fleetprof.records.json_templates import VARYING, Templates, find_templates
from fleetprof.records.kinds import KINDS, NO_ID, SESSION, SESSION_END, SOURCE_FIELDS, TABLE_KINDS, Kind
from fleetprof.records.rules import ABSURD_SPANS, field_faults, record_faults, split_faulty
from fleetprof.records.session import Session, Source

T = TypeVar("T")
Array = NDArray[Any]

_SOURCE_COLUMNS = [spec.name for spec in SOURCE_FIELDS]
_NOWHERE = 2**63 - 1


@dataclass
class Stretch:
    """A source's records up to a `session_end`, or to the end of the text."""

    source: Source
    records: Records = field(default_factory=Records)
    session: Session | None = None
    ends: bool = False


@dataclass
class _Lines:
    """Valid lines of one kind. All but their varying numbers is held, and judged, once for each template."""

    templates: pl.DataFrame
    # `order`, `template` (a row number), and the varying fields.
    lines: pl.DataFrame

    @classmethod
    def joined(cls, parts: list["_Lines"]) -> "_Lines":
        if len(parts) == 1:
            return parts[0]
        offsets = accumulate((part.templates.height for part in parts), initial=0)
        return cls(
            pl.concat((part.templates for part in parts), how="diagonal"),
            pl.concat(
                part.lines.with_columns(pl.col("template") + offset)
                for part, offset in zip(parts, offsets, strict=False)
            ),
        )

    def records(self, kind: str, rows: Array) -> tuple[pa.RecordBatch, dict[str, pa.RecordBatch]]:
        """These lines as a table, and the shared rows that it points into."""
        whole = Records.of(**{kind: self.templates.drop(_SOURCE_COLUMNS)})  # type: ignore[arg-type]
        table, lines = whole.tables[kind], {column.name: column.to_numpy()[rows] for column in self.lines}
        columns = [
            lines[name] if name in lines else table[name].take(lines["template"])
            for name in table.schema.names
        ]
        return pa.record_batch(columns, schema=table.schema), whole.shared


class JsonLines:
    """Takes text in pieces of whole lines, then gives its records by source. Lines count from 0."""

    def __init__(self) -> None:
        self.lines = 0
        self._faults: dict[int, str] = {}
        self._kept: dict[str, list[_Lines]] = {}
        self._sessions: dict[int, Session] = {}

    def feed(self, text: bytes) -> None:
        """Parses lines that each end in a line feed."""
        bounds = line_bounds(text)
        if len(bounds) == 1:
            return
        templates, parser = find_templates(text, bounds), Parser()
        table, of_line = parser.parse(templates.text), templates.of_line
        kinds = pl.Series(table["kind"])
        for name in kinds.unique().to_list():
            self._keep(KINDS[name], table.filter((kinds == name).to_arrow()), templates, parser.faults)
        self._faults |= self._by_line(parser.faults, of_line)
        self._sessions |= self._by_line(parser.sessions, of_line)
        self.lines += len(of_line)

    def _by_line(self, by_template: dict[int, T], of_line: Array) -> dict[int, T]:
        lines = np.flatnonzero(np.isin(of_line, list(by_template))).tolist() if by_template else []
        return {self.lines + line: by_template[int(of_line[line])] for line in lines}

    def take_faults(self) -> list[tuple[int, str]]:
        """The lines refused since the last call, each with its cause."""
        faults, self._faults = sorted(self._faults.items()), {}
        return faults

    def _keep(self, kind: Kind, table: pa.Table, templates: Templates, faults: dict[int, str]) -> None:
        """Keeps the valid lines whose template is in the table, and adds the bad templates to `faults`."""
        fields = kind.fields if kind.name in TABLE_KINDS else ()
        wanted = tuple(
            spec.name for spec in fields if spec.required or table[spec.name].null_count < len(table)
        )
        rows = pl.DataFrame(table.select([*_SOURCE_COLUMNS, *wanted, "order"]).combine_chunks())
        if kind is SESSION:
            rows = rows.filter(~pl.col("order").is_in(list(faults)))
        rows, faulty = split_faulty(rows, _template_faults(kind, wanted))
        faults |= _causes(faulty)
        row_of_template = np.full(templates.of_line.max() + 1, -1)
        row_of_template[rows["order"].to_numpy()] = np.arange(rows.height)
        row_of_line = row_of_template[templates.of_line]
        own = np.flatnonzero(row_of_line >= 0)
        columns = {"order": (own + self.lines).astype("u4"), "template": row_of_line[own]}
        for name in (name for name in VARYING if name in wanted):
            values = rows[name].to_numpy()[columns["template"]]
            # Where a key stands twice, the last counts, and the first is the one that was taken out.
            taken = templates.numbers[name][own].astype(values.dtype) if name in templates.numbers else 0
            columns[name] = np.where(values == 0, taken, values)
        lines, faulty = split_faulty(pl.DataFrame(columns), ABSURD_SPANS if "start_ns" in wanted else {})
        self._faults |= _causes(faulty)
        if lines.height:
            self._kept.setdefault(kind.name, []).append(_Lines(rows, lines))

    def stretches(self) -> list[Stretch]:
        """Everything parsed so far, with each source's stretches in order."""
        kept = {name: _Lines.joined(parts) for name, parts in self._kept.items()}
        if not kept:
            return []
        stretches, owners_by_kind = _find_stretches(kept)
        for name, owners in owners_by_kind.items():
            if name == SESSION.name:
                for owner, line in zip(owners.tolist(), kept[name].lines["order"], strict=True):
                    stretches[owner].session = self._sessions[line]
            elif name == SESSION_END.name:
                for owner in owners.tolist():
                    stretches[owner].ends = True
            else:
                table, shared = kept[name].records(name, np.argsort(owners, kind="stable"))
                stops = np.cumsum(np.bincount(owners)).tolist()
                for stretch, start, stop in zip(stretches, [0, *stops], stops, strict=False):
                    if stop > start:
                        stretch.records.tables[name] = table[start:stop]
                        stretch.records.shared |= shared
        return stretches


def _causes(faulty: pl.DataFrame) -> dict[int, str]:
    return dict(zip(faulty["order"], faulty["cause"], strict=True))


@cache
def _template_faults(kind: Kind, columns: tuple[str, ...]) -> dict[str, pl.Expr]:
    faults = field_faults(SOURCE_FIELDS) | record_faults(kind, columns)
    return {cause: fault for cause, fault in faults.items() if cause not in ABSURD_SPANS}


def _find_stretches(kept: dict[str, _Lines]) -> tuple[list[Stretch], dict[str, Array]]:
    """Empty stretches in order of their first line, and for each kind's lines the numbers of their own."""
    sources, numbers = distinct_rows(pl.concat(part.templates[_SOURCE_COLUMNS] for part in kept.values()))
    offsets = accumulate((part.templates.height for part in kept.values()), initial=0)
    places = {
        name: numbers.to_numpy()[offset:].astype("i8")[part.lines["template"].to_numpy()] << 32
        | part.lines["order"].to_numpy()
        for (name, part), offset in zip(kept.items(), offsets, strict=False)
    }
    # Among lines sorted by source, each new source and each `session_end` starts another group.
    ends = np.sort(places.get(SESSION_END.name, np.empty(0, "i8")))
    groups = {name: (place >> 32) + np.searchsorted(ends, place) for name, place in places.items()}
    firsts = np.full(sources.height + len(ends), _NOWHERE)
    for name, place in places.items():
        np.minimum.at(firsts, groups[name], place)
    filled = np.flatnonzero(firsts != _NOWHERE)
    filled = filled[np.argsort(firsts[filled] & 0xFFFF_FFFF)]
    stretch_of_group = np.zeros(len(firsts), np.min_scalar_type(len(filled)))
    stretch_of_group[filled] = np.arange(len(filled))
    stretches = [Stretch(Source(*source)) for source in sources[firsts[filled] >> 32].iter_rows()]
    return stretches, {name: stretch_of_group[group] for name, group in groups.items()}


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
