import sys
from typing import TYPE_CHECKING, get_args

import click

from fleetprof.cli.feedback import progress, say
from fleetprof.cli.options import option, store_option, time_ns
from fleetprof.errors import FleetprofError
from fleetprof.findings.finding import Finding, Kind, State

if TYPE_CHECKING:
    from fleetprof.store.store import Store


@click.command(short_help="List regressions, stragglers and leaks in a store.")
@store_option("The store to look through.", required=True)
@option(
    "--format",
    "form",
    type=click.Choice(["table", "json"], case_sensitive=False),
    default="table",
    help="JSON also has each finding's signatures, devices and evidence.",
)
@option("--workload", help="Only this workload. The others are not read.")
@option("--kind", type=click.Choice(get_args(Kind)), help="Only this kind.")
@option("--state", type=click.Choice(get_args(State)), help="Only those in this state.")
@option("--host", help="Only those that name this host.")
@option(
    "--since",
    callback=time_ns,
    metavar="TIME",
    help="Only those seen since then: an age such as 15m, or a UTC time.",
)
@option("--until", callback=time_ns, metavar="TIME", help="Only those that began before then.")
@option(
    "--withdrawn", is_flag=True, help="Also those that later windows disproved, such as a cache that filled."
)
@option("--accept", metavar="ID", help="Accept this finding: a regression's level becomes the baseline.")
def findings(
    store: str,
    form: str,
    workload: str | None,
    kind: str | None,
    state: str | None,
    host: str | None,
    since: int | None,
    until: int | None,
    withdrawn: bool,
    accept: str | None,
) -> None:
    """List what the detectors find over a store's history, with the most device time lost first.

    \b
      regression   a signature is slower than its own baseline
      straggler    a device is slower than its peers, or its host keeps it waiting
      memory_leak  a device's memory keeps rising
      fallback     an op has moved to the AI CPU
      silent       a rank runs nothing while its peers go on

    \b
      fleetprof findings --store ./store --state open
      fleetprof findings --store ./store --accept 3fa9c1d27b40
    """
    import orjson

    from fleetprof.findings.detectors import Detectors
    from fleetprof.store.store import Store

    opened = Store(store)
    detectors = Detectors(opened, workload)
    with progress("Judging") as advance:
        detectors.advance(None, advance)
    if accept:
        _accept(opened, accept, detectors.findings())
        detectors.advance(None)
    shown = [
        finding
        for finding in detectors.findings()
        if kind in (None, finding.kind)
        and state in (None, finding.state)
        and host in (None, finding.host, *(each["host"] for each in finding.devices))
        and (since is None or finding.updated_ns > since)
        and (until is None or finding.onset_ns < until)
        and (withdrawn or not finding.withdrawn)
    ]
    if form == "json":
        sys.stdout.buffer.write(orjson.dumps([finding.to_json() for finding in shown]) + b"\n")
    else:
        _print(shown)
    if _has_unassigned(opened):
        say("note: sessions without a workload are only checked for leaks: give `collect` a --workload")


def _accept(store: "Store", wanted: str, found: list[Finding]) -> None:
    from fleetprof.findings.acceptance import accept
    from fleetprof.findings.detectors import served_findings

    # A server that saw the rows arrive in another order may know it by another id.
    finding = next((each for each in (*found, *served_findings(store)) if each.id == wanted), None)
    if not finding:
        raise FleetprofError(f"there is no finding {wanted}: `fleetprof findings` lists their ids")
    accept(store, finding)
    say(f"Accepted {wanted}.")


def _has_unassigned(store: "Store") -> bool:
    from fleetprof.findings.watch import UNASSIGNED

    return not store.scan("session").filter(workload=UNASSIGNED).head(1).collect().is_empty()


def _print(shown: list[Finding]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 1000
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for header in ("Id", "Kind", "State", "Lost"):
        table.add_column(header, no_wrap=True, justify="right" if header == "Lost" else "left")
    table.add_column("Finding", overflow="fold")
    for finding in shown:
        seconds = finding.lost_ns / 1e9
        lost = f"{seconds / 3600:,.1f} h" if seconds >= 3600 else f"{seconds:.4g} s" if seconds else "-"
        cells = (finding.id, finding.kind, finding.state, lost, finding.summary)
        table.add_row(*map(Text, cells), style=None if finding.state == "open" else "dim")
    console.print(table if shown else "No findings.")
