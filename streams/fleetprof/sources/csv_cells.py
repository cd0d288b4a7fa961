"""Splits a CSV into cells. Arrow parses in bulk; only a piece that it refuses is judged line by line."""

import csv
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.csv

from fleetprof.records.json_parser import MAX_LINE_BYTES
from fleetprof.sources.context import RowProblems
from fleetprof.sources.csv_numbers import BLANKS, column_mark, plain_number
from fleetprof.sources.text_pieces import read_pieces

SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Layout:
    """Where a table's cells are. The last three fields map our name for a column to its position."""

    header_line: int
    header: list[str]
    separator: str
    decimal_mark: str
    texts: dict[str, int]
    # A row with a bad cell among these is refused.
    whole_numbers: dict[str, int]
    # A bad cell among these is reported, and the row goes on without it.
    measures: dict[str, int]


def split_line(line: str, separator: str) -> list[str]:
    cells = csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(cells)]


def read_cells(
    path: Path, layout: Layout, problems: RowProblems, advance: Callable[[int], None]
) -> Iterator[pl.DataFrame]:
    """The rows below the header, each with its line's `number`. Numbers are floats, and texts are raw."""
    to_skip, first = layout.header_line, layout.header_line + 1
    for piece in read_pieces(path, "replace", advance):
        start = 0
        while to_skip and start < len(piece):
            start, to_skip = piece.index(b"\n", start) + 1, to_skip - 1
        if lines := piece.count(b"\n", start):
            rows = _parse_clean(pa.py_buffer(piece).slice(start), lines, layout)
            if rows is None:
                yield _parse_with_care(piece[start:-1].decode(), first, layout, problems)
            else:
                yield rows.with_row_index("number", first)
            first += lines


def filled_texts(
    path: Path, layout: Layout, problems: RowProblems, advance: Callable[[int], None]
) -> pl.DataFrame:
    """A whole table of texts, trimmed, with nulls for blank cells and without its empty rows."""
    none = pl.DataFrame(schema={"number": pl.UInt32, **dict.fromkeys(layout.texts, pl.String)})
    rows = pl.concat([none, *read_cells(path, layout, problems, advance)], how="diagonal", rechunk=True)
    texts = pl.col(list(layout.texts))
    rows = rows.with_columns(texts.str.strip_chars()).with_columns(pl.when(~texts.is_in(BLANKS)).then(texts))
    return rows.filter(pl.any_horizontal(texts.is_not_null()))


def _parse(text: pa.Buffer, layout: Layout, number_type: pa.DataType, block_bytes: int) -> pl.DataFrame:
    numbers = layout.whole_numbers | layout.measures
    names = {position: name for name, position in (layout.texts | numbers).items()}
    types = dict.fromkeys(layout.texts, pa.string()) | dict.fromkeys(numbers, number_type)
    all_names = [names.get(position, str(position)) for position in range(len(layout.header))]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(text),
        pyarrow.csv.ReadOptions(column_names=all_names, block_size=block_bytes),
        pyarrow.csv.ParseOptions(delimiter=layout.separator),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,  # The pieces were decoded once already.
            column_types=types,
            include_columns=list(types),
            null_values=BLANKS,
            decimal_point=layout.decimal_mark,
        ),
    )
    return pl.DataFrame(table)


def _parse_clean(text: pa.Buffer, lines: int, layout: Layout) -> pl.DataFrame | None:
    """None unless every line is one full row with plain numbers."""
    try:
        rows = _parse(text, layout, pa.float64(), MAX_LINE_BYTES)
    except pa.ArrowInvalid:
        return None
    fractions = pl.any_horizontal(False, *(_not_whole(pl.col(name)).any() for name in layout.whole_numbers))
    return rows if rows.height == lines and not rows.select(fractions).item() else None


def _not_whole(number: pl.Expr) -> pl.Expr:
    return (number != number.floor()) | (number.abs() > 2**53) | number.is_nan()


def _parse_with_care(text: str, first: int, layout: Layout, problems: RowProblems) -> pl.DataFrame:
    lines = _full_lines(text, first, layout, problems)
    # The empty row at the end keeps Arrow from refusing a text with no lines.
    kept = "\n".join([*lines["line"].to_list(), layout.separator * (len(layout.header) - 1)]).encode()
    rows = _parse(pa.py_buffer(kept), layout, pa.string(), len(kept) + 1).head(lines.height)
    rows = rows.with_columns(lines["number"])

    numbers, causes = {}, {}
    for name, position in (layout.whole_numbers | layout.measures).items():
        whole, cell = name in layout.whole_numbers, pl.col(name).str.strip_chars()
        mark = column_mark(rows[name], layout.decimal_mark)
        number = plain_number(cell, mark, whole).cast(pl.Float64, strict=False)
        given = ~cell.is_in(BLANKS)
        numbers[name] = pl.when(given & ~_not_whole(number) if whole else given).then(number)
        demand = "a whole number" if whole else "a number (the task is kept without it)"
        cause = cell_cause(layout.header[position], cell, demand)
        causes[name] = pl.when(given & numbers[name].is_null()).then(cause)
    judged = rows.with_columns(
        **numbers,
        cause=pl.coalesce(pl.lit(None, pl.String), *causes.values()),
        refused=pl.any_horizontal(False, *(causes[name].is_not_null() for name in layout.whole_numbers)),
    )
    problems.add(judged.filter(pl.col("cause").is_not_null()))
    return judged.filter(~pl.col("refused")).drop("cause", "refused")


def cell_cause(column: str, cell: pl.Expr, demand: str) -> pl.Expr:
    return pl.lit(f"`{column}` must be {demand}, not '") + cell.str.strip_chars().str.head(40) + "'"


def _full_lines(text: str, first: int, layout: Layout, problems: RowProblems) -> pl.DataFrame:
    """The lines that have the header's number of cells. The others are reported, unless they are empty."""
    line, separator, width = pl.col("line"), re.escape(layout.separator), len(layout.header)
    lines = pl.DataFrame({"line": text.split("\n")}).with_row_index("number", first)
    lines = lines.filter(line.str.contains(rf'[^\s"{separator}]'))
    lines = lines.with_columns(line.str.replace_all(rf'(^|{separator}) +"', '${1}"'))

    quoted = r'"(?:[^"]|"")*"'
    cell = rf'(?:{quoted})?(?:[^"{separator}][^{separator}]*)?'
    too_long = line.str.len_bytes() > MAX_LINE_BYTES
    full = line.str.contains(rf"^{cell}(?:{separator}{cell}){{{width - 1}}}$") & ~too_long
    lines = lines.with_columns(full=full)

    cells = line.str.replace_all(rf"(^|{separator}){quoted}", "${1}").str.count_matches(separator) + 1
    count = pl.lit("the row has ") + cells.cast(pl.String) + f" cells and the header has {width}: "
    cause = (
        pl.when(too_long)
        .then(pl.lit(f"the line is longer than {MAX_LINE_BYTES} bytes"))
        .when(line.str.count_matches('"') % 2 == 1)
        .then(pl.lit("a quote is not closed: the row is cut off, or a cell has a stray quote"))
        .when(cells < width)
        .then(count + "it is cut off, or a cell is missing")
        .otherwise(count + f"a cell, such as the op name, holds {layout.separator!r} without quotes")
    )
    problems.add(lines.filter(~pl.col("full")).with_columns(cause=cause))
    return lines.filter("full")
