"""A view whose CSV has the names and units of its JSON."""

import polars as pl

from fleetprof.views.cells import text
from fleetprof.views.view import View


def plain_view(title: str, data: pl.DataFrame, *notes: str) -> View:
    cells = {
        name: text(name) if dtype == pl.String else pl.col(name)
        for name, dtype in data.schema.items()
        if not dtype.is_nested()
    }
    return View(title, data, cells, cells, list(notes))
