import os
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fleetprof.broker.settings import KafkaSettings
from fleetprof.cli.feedback import Problems, say
from fleetprof.cli.identity import identity_options
from fleetprof.cli.options import choose_one, kafka_options, option, spool_options, store_option
from fleetprof.errors import Problem
from fleetprof.sanitizer import job
from fleetprof.sanitizer.protocols import DEFAULT_BUFFER_MB, MAX_BUFFER_MB, PROTOCOLS
from fleetprof.wording import plural

if TYPE_CHECKING:
    from fleetprof.collector.courier import Courier
    from fleetprof.sanitizer.sessions import Run
    from fleetprof.sanitizer.store_courier import StoreCourier
    from fleetprof.sources.context import Overrides


@click.command(
    short_help="Run a command under the sanitizer's library, and collect its memory events.",
    context_settings={"allow_interspersed_args": False},
)
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@option(
    "--protocol",
    type=click.Choice(list(PROTOCOLS)),
    required=True,
    help="The library's version, which it does not tell.",
)
@option(
    "--library",
    type=click.Path(path_type=Path),
    help=f"The injection library.  [default: $ASCEND_HOME_PATH/{job.LIBRARY_IN_TOOLKIT}]",
)
@option(
    "--kernels", is_flag=True, help="Also instrument kernels, and report how full their buffers get. Slow."
)
@option(
    "--buffer-mb",
    type=click.IntRange(1, MAX_BUFFER_MB),
    help=f"MiB of records for each sub-block, with --kernels.  [default: {DEFAULT_BUFFER_MB}]",
)
@store_option("Run the engine here and write to this store, with no broker.")
@identity_options
@kafka_options()
@spool_options
def sanitize(
    command: tuple[str, ...],
    protocol: str,
    library: Path | None,
    kernels: bool,
    buffer_mb: int | None,
    store: str | None,
    overrides: "Overrides",
    rank: int | None,
    kafka: KafkaSettings | None,
    spool: Path | None,
    spool_mb: int,
    patience: float,
) -> None:
    """Run a command under mssanitizer's injection library, and collect its memory events.

    Each process and device is a session. Signals are passed on, and the exit status is the command's.

    \b
      fleetprof sanitize --store ./store --protocol 26.1 -- python infer.py
      fleetprof report --store ./store --view memory
    """
    if choose_one(brokers=kafka, store=store) == "store":
        kafka = None
    if buffer_mb and not kernels:
        raise click.UsageError("--buffer-mb needs --kernels, without which there are no record buffers")
    try:
        library = job.find_library(library)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    from fleetprof.collector.courier import Courier
    from fleetprof.collector.destinations import ToStore
    from fleetprof.collector.identity import Identity, from_environment, this_host
    from fleetprof.collector.live_settings import LiveSettings
    from fleetprof.collector.spool import default_folder
    from fleetprof.sanitizer.sessions import Run
    from fleetprof.sanitizer.store_courier import StoreCourier

    identity, host = Identity(overrides, rank, from_environment(in_job=True)), overrides.host or this_host()
    courier: Courier | StoreCourier
    if kafka:
        spool = spool or default_folder(kafka)
        courier = Courier(LiveSettings(kafka, identity, host, spool, spool_mb * 2**20, patience))
        undelivered = Problem(str(spool), "not all is in Kafka. The next run sends what is kept here")
    else:
        courier = StoreCourier(ToStore(str(store)))
        undelivered = Problem(str(store), "not all was stored within --patience")
    run = Run(PROTOCOLS[protocol], host, identity, courier.put, Problems())
    try:
        status = _follow(command, library, run, run.protocol.config(kernels, buffer_mb or DEFAULT_BUFFER_MB))
    finally:
        if not courier.close(patience):
            run.on_problem(undelivered)
    _summarise(run, courier)
    click.get_current_context().exit(status)


def _follow(command: tuple[str, ...], library: Path, run: "Run", config: bytes) -> int:
    from fleetprof.sanitizer.listener import Listener

    listener = Listener(run, config, os.geteuid())
    try:
        started = job.start(command, library, listener.name)
    except OSError as error:
        listener.close()
        run.report(command[0], f"cannot be run: {error.strerror}")
        return 127 if isinstance(error, FileNotFoundError) else 126
    # In this order, even a failure of ours closes the socket and then waits for the job.
    with job.passing_signals(started), started, closing(listener):
        listener.serve(lambda: started.poll() is not None)
    if not listener.admitted:
        cause = "it never connected: it used no device, or did not keep LD_PRELOAD and MSOP_SOCKET_PATH"
        run.report(command[0], cause, rejected=False)
    return job.exit_status(started)


def _summarise(run: "Run", courier: "Courier | StoreCourier") -> None:
    totals = run.totals
    say(f"Read {plural(totals.records, 'record')} of {plural(totals.sessions, 'session')}.")
    if totals.passed_over:
        counts = ", ".join(f"{label}: {count:,}" for label, count in totals.passed_over.items())
        say(f"note: no kind of record holds these, so they were passed over: {counts}")
    if courier.dropped_records:
        say(f"error: {plural(courier.dropped_records, 'record')} of them could not be delivered or kept")
    if totals.lost:
        say(f"error: at least {plural(totals.lost, 'record')} could not be read")
