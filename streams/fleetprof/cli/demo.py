import tempfile
import time
from contextlib import ExitStack

import click

from fleetprof.cli.feedback import say
from fleetprof.cli.options import listen_option, option, store_option
from fleetprof.cli.pacing import simulated_steps

_RECENT_NS = 120 * 10**9
_ROWS = 14
_PLAIN_TABLE_SECONDS = 10


@click.command(short_help="Watch a simulated fleet, with no broker.")
@listen_option
@store_option("Keep the results in this store.  [default: a temporary one]")
@option(
    "--seconds", type=click.FloatRange(0, min_open=True), help="Stop after this long.  [default: at Ctrl-C]"
)
def demo(listen: tuple[str, range], store: str | None, seconds: float | None) -> None:
    """Run a simulated fleet through the real engine and store, show its top ops, and serve /metrics."""
    from rich.console import Console
    from rich.live import Live

    from fleetprof.server.http import serving
    from fleetprof.server.metrics import Metrics
    from fleetprof.simulate.fleet import Fleet, FleetSpec
    from fleetprof.store.maintenance import maintained
    from fleetprof.store.store import Store
    from fleetprof.views.statistics import top_ops
    from fleetprof.views.table import as_table
    from fleetprof.views.view import Selection
    from fleetprof.worker.lane import LaneOptions
    from fleetprof.worker.local import LocalRunner

    specs = [
        FleetSpec(model="train", pmu=True, host_prefix="sim-train"),
        FleetSpec(model="decode", mode="graph", host_prefix="sim-decode"),
    ]
    console, metrics = Console(), Metrics()
    with ExitStack() as stack:
        # A FLEETPROF_STORE meant for real workers must not fill up with a simulation.
        typed = (
            click.get_current_context().get_parameter_source("store")
            == click.core.ParameterSource.COMMANDLINE
        )
        location = (
            store
            if store and typed
            else stack.enter_context(tempfile.TemporaryDirectory(prefix="fleetprof-"))
        )
        opened = Store(location, create=True)
        stack.enter_context(maintained(location))
        address = stack.enter_context(serving(*listen, metrics))
        say(f"A simulated fleet of 16 devices. Metrics are at {address}/metrics. Ctrl-C stops it.")
        runner = LocalRunner(opened, LaneOptions(), metrics)
        fleets = [Fleet(spec, time.time_ns(), for_wire=False) for spec in specs]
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
