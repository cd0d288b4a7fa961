"""Draws a view as a table for people."""

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fleetprof.views.view import View

# Text that could move the cursor, recolour the terminal or reorder the line.
_CONTROL = r"[\p{Cc}\p{Bidi_Control}]"
_LONGEST_CELL = 60
_FIGURE = r"^(>=|[+-])?[\d.,]+( ?[a-z%]{1,2}| ([KMGT]i)?B)?$"


def print_table(view: View, most_rows: int) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        # A file or a pipe has no width to fold cells into.
        console.width = 1000
    rows, notes = shown_rows(view).height, list(view.notes)
    if rows:
        console.print(as_table(view, most_rows))
    else:
        console.print(f"{view.title}: no rows.")
    if 0 < most_rows < rows:
        notes.insert(0, f"These are the first {most_rows:,} of {rows:,} rows: --rows 0 shows all.")
    for note in notes:
        console.print(Text(note, style="yellow"), soft_wrap=True)


def shown_rows(view: View) -> pl.DataFrame:
    return view.data if view.table_data is None else view.table_data


def as_table(view: View, most_rows: int) -> Table:
    rows = shown_rows(view)
    cells = rows.head(most_rows or rows.height).select(
        cell.alias(header) for header, cell in view.table.items()
    )
    table = Table(
        title=Text(view.title, style="bold"),
        title_justify="left",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        show_edge=False,
        collapse_padding=True,
    )
    columns = [as_text(column) for column in cells]
    for column in columns:
        figure = is_figure(column)
        table.add_column(column.name, justify="right" if figure else "left", no_wrap=figure, overflow="fold")
    for row in zip(*(column.fill_null("-") for column in columns), strict=True):
        table.add_row(*map(Text, row))
    return table


def is_figure(texts: pl.Series) -> bool:
    return texts.drop_nulls().str.contains(_FIGURE).all()


def as_text(column: pl.Series, longest: int = _LONGEST_CELL) -> pl.Series:
    if column.dtype.is_integer() and column.name != "Device":
        return pl.Series(
            column.name, [None if value is None else f"{value:,}" for value in column], pl.String
        )
    cell = pl.first().cast(pl.String).str.replace_all(_CONTROL, "?")
    half = longest // 2
    cut = pl.when(cell.str.len_chars() > longest).then(cell.str.head(half) + "…" + cell.str.tail(half - 1))
    return column.to_frame().select(cut.otherwise(cell)).to_series()
