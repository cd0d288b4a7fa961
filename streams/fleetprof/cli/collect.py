from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fleetprof.broker.settings import KafkaSettings
from fleetprof.cli.feedback import Problems, progress, say
from fleetprof.cli.identity import identity_options
from fleetprof.cli.options import (
    choose_one,
    kafka_options,
    option,
    spool_options,
    store_option,
    task_rows_option,
)
from fleetprof.cli.watch import WatchSettings, run_watch, watch_options
from fleetprof.wording import plural

if TYPE_CHECKING:
    from collections.abc import Iterable

    from fleetprof.records.framing import Recording
    from fleetprof.sources.context import Overrides


@click.command(short_help="Send captures to Kafka, or straight into a store.")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...", type=click.Path(path_type=Path))
@store_option("Run the engine here and write to this store, with no broker.")
@option(
    "--watch", is_flag=True, help="Keep running: send each capture when it is complete; follow msMonitor."
)
@watch_options
@identity_options
@option(
    "--in-job",
    is_flag=True,
    help="This runs in the job's own pod or task: take pod, rank and versions from here.",
)
@task_rows_option
@kafka_options()
@spool_options
def collect(
    paths: tuple[Path, ...],
    store: str | None,
    kafka: KafkaSettings | None,
    watch: bool,
    watching: WatchSettings,
    overrides: "Overrides",
    rank: int | None,
    in_job: bool,
    task_rows: bool,
    **spooling: Any,
) -> None:
    """Send captures to Kafka, or straight into a store.

    A PATH is a file, a capture's folder, or a folder of captures. A run counts once however often it is
    collected, so after any failure just give the same command again. A new store keeps results for 30 days.

    \b
      fleetprof collect ./captures --brokers kafka:9092 --workload qwen3-train --label cann=8.3
      fleetprof collect ./captures --store ./store
      fleetprof collect /var/profiles --watch --brokers kafka:9092
    """
    if choose_one(brokers=kafka, store=store) == "store":
        kafka = None
    if watching.delete and not watch:
        raise click.UsageError("--delete needs --watch, which knows when a capture is complete")
    from fleetprof.collector.identity import Identity, from_environment
    from fleetprof.sources.reading import read_paths

    identity, problems = Identity(overrides, rank, from_environment(in_job)), Problems()
    if watch:
        run_watch(paths, kafka or str(store), identity, watching, task_rows, spooling, problems)
        return
    with progress("Collecting") as advance:
        recordings = map(identity.named, read_paths(paths, overrides, problems, advance))
        if kafka:
            summary = _to_kafka(recordings, kafka, spooling, problems)
        else:
            summary = _to_store(recordings, str(store), task_rows, problems)
    say(summary)
    problems.exit()


def _to_kafka(
    recordings: "Iterable[Recording]", kafka: KafkaSettings, spooling: dict[str, Any], problems: Problems
) -> str:
    from fleetprof.cli.publishing import publishing

    sessions = records = 0
    with publishing(kafka, problems=problems, **spooling) as publisher:
        for recording in recordings:
            publisher.send(recording.frames())
            sessions, records = sessions + 1, records + len(recording)
    verb = "Read" if publisher.outage else "Sent"
    return f"{verb} {plural(records, 'record')} of {plural(sessions, 'session')}."


def _to_store(recordings: "Iterable[Recording]", location: str, task_rows: bool, problems: Problems) -> str:
    from fleetprof.engine.limits import Limits
    from fleetprof.store.maintenance import maintain, sweep
    from fleetprof.store.store import Store
    from fleetprof.worker.ingest import ingest
    from fleetprof.worker.lane import LaneOptions

    store = Store(location, create=True)
    done = ingest(recordings, store, LaneOptions(Limits.none(), task_rows), problems)
    maintain(store.table)
    sweep(store.table)
    return (
        f"Stored {plural(done.records, 'record')} of {plural(done.sessions, 'session')}. "
        f"The store keeps results for {store.table.retention_days} days."
    )
