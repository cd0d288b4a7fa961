import click

from fleetprof.cli.options import option, retention_option, store_option


@click.command(short_help="Show a store's size and retention, or change them.")
@store_option("The store.", required=True)
@retention_option
@option(
    "--maintain",
    "maintain_now",
    is_flag=True,
    help="Compact and apply retention now. Writers also do so by themselves.",
)
def store(store: str, retention_days: int | None, maintain_now: bool) -> None:
    """Show a store's size and retention, or change them."""
    from fleetprof.records.results import ROW_SCHEMAS
    from fleetprof.store.maintenance import ROLL_UP_DAYS, maintain, sweep
    from fleetprof.store.table import FORMAT_VERSION, RETENTION_DAYS, Table

    table = Table(store)
    if retention_days:
        table.change_setting(RETENTION_DAYS, retention_days)
    if maintain_now:
        maintain(table)
        sweep(table)
    table.refresh()
    click.echo(
        f"Format version {FORMAT_VERSION}. Results are kept for {table.retention_days} days after they were "
        f"written, and their windows grow from a minute to an hour after {ROLL_UP_DAYS}."
    )
    files = table.live_files()
    for kind in ROW_SCHEMAS:
        if own := [file for file in files if file.kind == kind]:
            rows, size = sum(file.rows for file in own), sum(file.size for file in own)
            click.echo(f"{kind:<14}{rows:>14,} rows{len(own):>8,} files{size / 2**20:>12,.1f} MiB")
