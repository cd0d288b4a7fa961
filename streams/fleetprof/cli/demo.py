import os
import sys
import tempfile
import threading
import time
import webbrowser
from contextlib import ExitStack
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from fleetprof.cli.feedback import say
from fleetprof.cli.options import listen_option, option, store_option
from fleetprof.cli.pacing import simulated_steps

if TYPE_CHECKING:
    from fleetprof.simulate.spec import FleetSpec

_MINUTE_NS = 60 * 10**9
_HISTORY_MINUTES = 75
_RECENT_NS = 2 * _MINUTE_NS
_ROWS = 14
_PLAIN_TABLE_SECONDS = 10
_DETECT_SECONDS = 2
_PATIENCE_SECONDS = 60


def _specs() -> list["FleetSpec"]:
    from fleetprof.simulate.spec import Fault, FleetSpec

    def minutes_ago(minutes: int) -> int:
        return 60 * (_HISTORY_MINUTES - minutes)

    upgrade = Fault("slowdown", at=minutes_ago(32), size=0.22, version="9.0")
    straggler = Fault("slow-device", at=minutes_ago(45), rank=5)
    leak = Fault("leak", at=minutes_ago(26), rank=2)
    return [
        FleetSpec(model="train", pmu=True, memory=True, host_prefix="sim-train", faults=(upgrade, leak)),
        FleetSpec(model="decode", mode="graph", host_prefix="sim-decode", faults=(straggler,)),
    ]


def _is_at_a_desktop() -> bool:
    """Elsewhere `webbrowser` would start a text browser, in the terminal that the table is in."""
    has_windows = sys.platform in ("darwin", "win32") or os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")
    is_remote = os.getenv("SSH_CONNECTION") or os.getenv("CI")
    return bool(sys.stdin.isatty() and sys.stdout.isatty() and has_windows and not is_remote)


@click.command(short_help="Watch a simulated fleet on the web page, with no broker.")
@listen_option
@store_option("Keep the results in this store.  [default: a temporary one]")
@option(
    "--seconds", type=click.FloatRange(0, min_open=True), help="Stop after this long.  [default: at Ctrl-C]"
)
@option("--browser/--no-browser", default=True, help="Open the page, if this is a terminal on a desktop.")
def demo(listen: tuple[str, range], store: str | None, seconds: float | None, browser: bool) -> None:
    """Run a simulated fleet with a regression, a straggler and a leak, and serve the web page and /metrics.

    Its past is written straight into the store. From then on it goes through the real engine. The real
    detectors find the faults. Any address but loopback needs FLEETPROF_TOKEN.
    """
    from rich.console import Console
    from rich.live import Live

    from fleetprof.findings.service import FindingsService
    from fleetprof.server.http import serving
    from fleetprof.server.metrics import Metrics
    from fleetprof.server.web.site import Site
    from fleetprof.simulate.fleet import Fleet
    from fleetprof.simulate.history import fill
    from fleetprof.store.maintenance import maintained
    from fleetprof.store.store import Store
    from fleetprof.views.statistics import top_ops
    from fleetprof.views.table import as_table
    from fleetprof.views.view import Selection
    from fleetprof.worker.lane import LaneOptions
    from fleetprof.worker.local import LocalRunner

    specs, console, metrics = _specs(), Console(), Metrics()
    with ExitStack() as stack:
        # A FLEETPROF_STORE meant for real workers must not fill up with a simulation.
        if (
            not store
            or click.get_current_context().get_parameter_source("store") != ParameterSource.COMMANDLINE
        ):
            store = stack.enter_context(tempfile.TemporaryDirectory(prefix="fleetprof-"))
        opened, service = Store(store, create=True), FindingsService(store, interval_seconds=_DETECT_SECONDS)
        site, token = Site(store, service.findings), os.getenv("FLEETPROF_TOKEN", "").strip() or None
        address = stack.enter_context(serving(*listen, [metrics, service], site=site, token=token))
        service.external_url = address

        say(f"Simulating the last {_HISTORY_MINUTES} minutes of {sum(s.devices for s in specs)} devices.")
        now = time.time_ns()
        began = (now // _MINUTE_NS - _HISTORY_MINUTES) * _MINUTE_NS
        # A store from an earlier demo has its past already, and a second would be counted on top.
        last = opened.scan("busy").filter(workload="sim-train").select("end_ns").max().collect().item()
        for spec in specs if last is None or last <= began else ():
            fill(opened, spec, began, now)
        stack.enter_context(maintained(store))
        stack.enter_context(service)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not service.findings() and time.monotonic() < deadline:
            time.sleep(0.05)
        say(f"The page is at {address}/ and metrics are at {address}/metrics. Ctrl-C stops it.")
        if browser and _is_at_a_desktop():
            threading.Thread(target=webbrowser.open, args=(f"{address}/",), daemon=True).start()

        runner = LocalRunner(opened, LaneOptions(), metrics)
        fleets = [Fleet(spec, now, for_wire=False, origin_ns=began) for spec in specs]
        live = stack.enter_context(Live(console=console, auto_refresh=False)) if console.is_terminal else None
        for second, step in enumerate(simulated_steps(seconds, live=True)):
            for fleet in fleets:
                runner.send(fleet.advance(step))
            runner.commit()
            view = top_ops(Selection(opened, since_ns=time.time_ns() - _RECENT_NS), _ROWS // len(specs))
            view.title = (
                f"Top ops of a simulated fleet, {sum(fleet.tasks for fleet in fleets):,} tasks so far"
            )
            if live:
                live.update(as_table(view, _ROWS), refresh=True)
            elif second % _PLAIN_TABLE_SECONDS == 0:
                Console(width=120).print(as_table(view, _ROWS))
        for fleet in fleets:
            runner.send(fleet.end())
        runner.commit()
