"""What `report` and `diff` share: captures in, a view out."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fleetprof.cli.feedback import Problems, progress, say
from fleetprof.cli.options import Decorator, combined, option

if TYPE_CHECKING:
    from fleetprof.views.view import Rows, View


def output_options(about_csv: str, rows: int) -> Decorator:
    return combined(
        option(
            "--format",
            "form",
            type=click.Choice(["table", "csv", "json", "html"], case_sensitive=False),
            default="table",
            help=f"{about_csv} HTML is the table, as one self-contained file.",
        ),
        option(
            "--rows",
            type=click.IntRange(0),
            default=rows,
            help="The most rows in a table; 0 for all. CSV and JSON have all.",
        ),
    )


def read_captures(paths: tuple[Path, ...], view: str, problems: Problems) -> "Rows":
    from fleetprof.engine.limits import Limits
    from fleetprof.sources.reading import Overrides, read_paths
    from fleetprof.store.memory import MemoryStore
    from fleetprof.worker.ingest import ingest
    from fleetprof.worker.lane import LaneOptions

    store = MemoryStore()
    with progress("Reading") as advance:
        with_pmu = view in ("op-summary", "pmu", "completeness")
        with_memory = view.startswith("memory") or view in ("sessions", "completeness")
        recordings = read_paths(paths, Overrides(), problems, advance, with_pmu, with_memory)
        ingest(
            recordings,
            store,
            LaneOptions(
                Limits.none(),
                task_rows=view in ("op-summary", "memory-timeline"),
                profiles=view != "op-summary",
            ),
            problems,
        )
    return store


def show(view: "View", form: str, most_rows: int) -> None:
    from fleetprof.views.output import write_csv, write_json

    if form == "table":
        from fleetprof.views.table import print_table

        print_table(view, most_rows)
    elif form == "html":
        from fleetprof.views.html import write_html

        write_html(view, sys.stdout.buffer, most_rows)
        sys.stdout.buffer.flush()
    else:
        (write_csv if form == "csv" else write_json)(view, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        for note in view.notes:
            say(f"note: {note}")
