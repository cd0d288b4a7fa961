"""JSON records, one object a line: from text to each source's records, and back."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from typing import TypeVar

import numpy as np
import orjson
import polars as pl
import pyarrow as pa

from fleetprof.records.columns import Records
from fleetprof.records.json_parser import Parser, line_bounds
from fleetprof.records.json_templates import Templates, find_templates
from fleetprof.records.kinds import KINDS, NO_ID, SESSION, SESSION_END, SOURCE_FIELDS, TABLE_KINDS, Kind
from fleetprof.records.rules import field_faults, record_faults, split_faulty
from fleetprof.records.session import Session, Source

T = TypeVar("T")

_SOURCE_COLUMNS = [spec.name for spec in SOURCE_FIELDS]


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
        bounds = line_bounds(text)
        if len(bounds) == 1:
            return
        templates, parser = find_templates(text, bounds), Parser()
        table, of_line = parser.parse(templates.text), templates.of_line
        self._faults |= self._by_line(parser.faults, of_line)
        self._sessions |= self._by_line(parser.sessions, of_line)
        kinds = pl.Series(table["kind"])
        for name in kinds.unique().to_list():
            self._keep(KINDS[name], table.filter((kinds == name).to_arrow()), templates)
        self.lines += len(of_line)

    def _by_line(self, by_template: dict[int, T], of_line: np.ndarray) -> dict[int, T]:
        lines = np.flatnonzero(np.isin(of_line, list(by_template))).tolist()
        return {self.lines + line: by_template[int(of_line[line])] for line in lines}

    def take_faults(self) -> list[tuple[int, str]]:
        """The lines refused since the last call, each with its cause."""
        faults, self._faults = sorted(self._faults.items()), {}
        return faults

    def _keep(self, kind: Kind, table: pa.Table, templates: Templates) -> None:
        """Makes a row for each line whose template is in the table, and keeps the valid ones."""
        fields = kind.fields if kind.name in TABLE_KINDS else ()
        wanted = [spec.name for spec in fields if spec.required or table[spec.name].null_count < len(table)]
        row_of_template = np.full(templates.of_line.max() + 1, -1)
        row_of_template[table["order"].to_numpy()] = np.arange(len(table))
        row_of_line = row_of_template[templates.of_line]
        lines = np.flatnonzero(row_of_line >= 0)
        rows = pl.DataFrame(table.select([*_SOURCE_COLUMNS, *wanted]).combine_chunks())[row_of_line[lines]]
        rows = rows.with_columns(
            pl.Series("order", lines + self.lines, pl.UInt32),
            *(
                # Where a key stands twice, the last counts, and the first is the one that was taken out.
                pl.when(pl.col(name) == 0)
                .then(numbers[lines].fill_null(0).cast(rows[name].dtype))
                .otherwise(name)
                .alias(name)
                for name, numbers in templates.numbers.items()
                if name in wanted
            ),
        )
        rows, faulty = split_faulty(rows, field_faults(SOURCE_FIELDS) | record_faults(kind, wanted))
        self._faults = dict(faulty.select("order", "cause").iter_rows()) | self._faults
        self._rows.setdefault(kind.name, []).append(rows)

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
