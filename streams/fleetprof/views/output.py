"""Writes a view as CSV or as JSON."""

from typing import BinaryIO

import orjson

from fleetprof.records.kinds import NA
from fleetprof.views.view import View


def write_csv(view: View, out: BinaryIO) -> None:
    cells = view.data.lazy().select(cell.alias(header) for header, cell in view.csv.items())
    cells.sink_csv(out, null_value=NA)


def write_json(view: View, out: BinaryIO) -> None:
    if "labels" in view.data:
        # Each session has its own keys, which no column type can hold.
        out.write(
            orjson.dumps([row | {"labels": orjson.loads(row["labels"])} for row in view.data.to_dicts()])
        )
    else:
        out.write(view.data.write_json().encode())
    out.write(b"\n")
