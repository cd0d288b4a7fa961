"""Writes a view as one HTML file that needs nothing else."""

from datetime import UTC, datetime
from html import escape
from typing import BinaryIO

import polars as pl

from fleetprof.server.web.assets import asset_text
from fleetprof.views.table import as_text, is_figure, shown_rows
from fleetprof.views.view import View

_LONGEST_CELL = 400
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_OWN_STYLE = """
main { max-width: none; } .scroll { max-height: 80vh; overflow-y: auto; }
th { position: sticky; top: 0; background: var(--panel); }
td.text { white-space: normal; overflow-wrap: break-word; } .bar > span { width: 50px; }
@media print { .scroll { max-height: none; overflow: visible; } }
"""
# A list of shapes may wrap between them.
_MARKUP = {"&": "&amp;", "<": "&lt;", ">": "&gt;", ";": ";<wbr>"}
_VERDICT_TONES = {"slower": "bad", "faster": "good", "new": "warn", "gone": "warn"}


def write_html(view: View, out: BinaryIO, most_rows: int) -> None:
    rows, notes = shown_rows(view), list(view.notes)
    if 0 < most_rows < rows.height:
        notes.append(f"These are the first {most_rows:,} of {rows.height:,} rows: --rows 0 writes all.")
    cells = rows.head(most_rows or rows.height).select(cell.alias(name) for name, cell in view.table.items())
    title = escape(view.title)
    page = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title} · fleetprof</title>
<style>{asset_text("style.css")}{_OWN_STYLE}</style>
<main>
<h1>{title}</h1>
<div class="quiet">{"".join(f"<p>{escape(note)}</p>" for note in notes)}</div>
<section><div class="scroll">{_table(cells) if rows.height else "No rows."}</div></section>
<p class="quiet">Written by fleetprof at {datetime.now(UTC):%Y-%m-%d %H:%M} UTC.</p>
</main>
</html>
"""
    out.write(page.encode())


def _table(cells: pl.DataFrame) -> str:
    texts = pl.DataFrame([as_text(column, _LONGEST_CELL) for column in cells])
    styles = {column.name: "figure" if is_figure(column) else "text" for column in texts}
    headers = "".join(f'<th class="{style}">{escape(name)}</th>' for name, style in styles.items())
    parts = [pl.format(f'<td class="{style}">{{}}</td>', _cell(name)) for name, style in styles.items()]
    lines = texts.select(pl.concat_str(pl.lit("<tr>"), *parts, pl.lit("</tr>")).str.join("\n")).item()
    return f"<table><thead><tr>{headers}</tr></thead><tbody>\n{lines}\n</tbody></table>"


def _cell(header: str) -> pl.Expr:
    text = pl.col(header).str.replace_many(_MARKUP)
    if header == "Share":
        width = text.str.extract(r"^([\d.]+%)$")
        text = pl.format(
            '<span class="bar"><span><i style="width: {}"></i></span><b>{}</b></span>', width, text
        )
    elif header == "Verdict":
        text = pl.format(
            '<span class="tag {}">{}</span>', text.replace_strict(_VERDICT_TONES, default="plain"), text
        )
    return text.fill_null("-")
