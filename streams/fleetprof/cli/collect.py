from pathlib import Path
from typing import Any

import click

from fleetprof.broker.settings import KafkaSettings
from fleetprof.cli.feedback import Problems, progress, say
from fleetprof.cli.options import (
    choose_one,
    kafka_options,
    option,
    spool_options,
    store_option,
    task_rows_option,
)
from fleetprof.wording import plural


def _labels(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if wrong := [pair for pair in pairs if "=" not in pair[1:]]:
        raise click.BadParameter(f"give KEY=VALUE, not {wrong[0]!r}")
    return dict(pair.split("=", 1) for pair in pairs)


@click.command(short_help="Send captures to Kafka, or straight into a store.")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...", type=click.Path(path_type=Path))
@store_option("Run the engine here and write to this store, with no broker.")
@option("--workload", help="The job that these captures belong to.")
@option(
    "--label",
    "labels",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_labels,
    help="Context, such as a version.",
)
@option("--host", help="The host of captures that do not name theirs.")
@option("--device", type=click.IntRange(0, 65535), help="The device of captures that do not name theirs.")
@task_rows_option
@kafka_options()
@spool_options
def collect(
    paths: tuple[Path, ...],
    store: str | None,
    kafka: KafkaSettings | None,
    workload: str | None,
    labels: dict[str, str],
    host: str | None,
    device: int | None,
    task_rows: bool,
    **spooling: Any,
) -> None:
    """Send captures to Kafka, or straight into a store.

    A PATH is a file, a capture's folder, or a folder of captures. A run counts once however often it is
    collected, so after any failure just give the same command again. A new store keeps results for 30 days.

    \b
      fleetprof collect ./captures --brokers kafka:9092 --workload qwen3-train --label cann=8.3
      fleetprof collect ./captures --store ./store
    """
    chosen = choose_one(brokers=kafka, store=store)
    from fleetprof.records.kinds import SESSION, SOURCE_FIELDS
    from fleetprof.records.rules import checked_values
    from fleetprof.sources.reading import Overrides, read_paths

    try:
        checked_values(
            [*SESSION.fields, SOURCE_FIELDS[0]], {"workload": workload, "labels": labels, "host": host or ""}
        )
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    problems = Problems()
    with progress("Collecting") as advance:
        recordings = read_paths(paths, Overrides(host, device, workload, labels), problems, advance)
        if kafka and chosen == "brokers":
            from fleetprof.cli.publishing import publishing

            sessions = records = 0
            with publishing(kafka, problems=problems, **spooling) as publisher:
                for recording in recordings:
                    publisher.send(recording.frames())
                    sessions, records = sessions + 1, records + len(recording)
            verb = "Read" if publisher.outage else "Sent"
            summary = f"{verb} {plural(records, 'record')} of {plural(sessions, 'session')}."
        else:
            from fleetprof.engine.limits import Limits
            from fleetprof.store.maintenance import maintain, sweep
            from fleetprof.store.store import Store
            from fleetprof.worker.ingest import ingest
            from fleetprof.worker.lane import LaneOptions

            opened = Store(str(store), create=True)
            done = ingest(recordings, opened, LaneOptions(Limits.none(), task_rows), problems)
            maintain(opened.table)
            sweep(opened.table)
            summary = (
                f"Stored {plural(done.records, 'record')} of {plural(done.sessions, 'session')}. "
                f"The store keeps results for {opened.table.retention_days} days."
            )
    say(summary)
    problems.exit()
