from contextlib import nullcontext
from pathlib import Path

import click

from fleetprof.cli.feedback import Problems
from fleetprof.cli.options import choose_one, option, store_option, time_ns
from fleetprof.cli.viewing import output_options, read_captures, show

VIEWS = (
    "op-statistic",
    "op-summary",
    "communication-statistic",
    "signatures",
    "pmu",
    "memory",
    "memory-components",
    "memory-timeline",
    "memory-holders",
    "memory-ranges",
    "sessions",
    "completeness",
)


@click.command(short_help="Print statistics from captures or from a store.")
@click.argument("paths", nargs=-1, metavar="[PATH]...", type=click.Path(path_type=Path))
@store_option("Report on this store in place of files.")
@option("--view", type=click.Choice(VIEWS, case_sensitive=False), default=VIEWS[0], help="What to print.")
@output_options("CSV has msprof's headers.", rows=100)
@option("--workload", help="Only this workload.")
@option("--host", help="Only this host.")
@option("--device", type=click.IntRange(0, 65535), help="Only this device number.")
@option(
    "--since",
    callback=time_ns,
    metavar="TIME",
    help="Only windows from then: an age such as 15m, or a UTC time.",
)
@option("--until", callback=time_ns, metavar="TIME", help="Only windows before then.")
def report(
    paths: tuple[Path, ...],
    store: str | None,
    view: str,
    form: str,
    workload: str | None,
    host: str | None,
    device: int | None,
    since: int | None,
    until: int | None,
    rows: int,
) -> None:
    """Print statistics from captures or from a store.

    A PATH is a file, a capture's folder, or a folder of captures.

    \b
      op-statistic             time by op type, as msprof's op_statistic, with p50, p95 and p99
      op-summary               every execution with its PMU metrics, as msprof's op_summary
      communication-statistic  time by collective type
      signatures               time by op type, shapes and data types
      pmu                      each signature's pipe use, bandwidths and bottleneck
      memory                   each session's live and peak bytes, fragmentation and illegal frees
      memory-components        the same for each allocator and driver module
      memory-timeline          allocated and reserved bytes over time
      memory-holders           the ops that hold most at the peak, and the blocks still live
      memory-ranges            the address ranges that a kernel may touch
      sessions                 each device's runs: busy time, chip, versions
      completeness             what became of every record

    \b
      fleetprof report ./PROF_000001_20270102 --format csv
      fleetprof report --store ./store --workload qwen3-train --since 1h
    """
    chosen = choose_one(paths=paths, store=store)
    from fleetprof.store.files import storage_errors
    from fleetprof.store.store import Store
    from fleetprof.views.catalog import build_view
    from fleetprof.views.view import Selection

    problems = Problems()
    location = store if chosen == "store" else None
    source = Store(location) if location else read_captures(paths, view, problems)
    with storage_errors(location) if location else nullcontext():
        built = build_view(view, Selection(source, workload, host, device, since, until), form != "csv")
    show(built, form, rows)
    problems.exit()
