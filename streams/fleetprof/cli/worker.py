import os
import signal

import click

from fleetprof.broker.settings import KafkaSettings
from fleetprof.cli.options import (
    kafka_options,
    listen_option,
    option,
    retention_option,
    store_option,
    task_rows_option,
)


@click.command(short_help="Turn Kafka's records into statistics.")
@store_option("The store, which all workers of a group share.", required=True)
@retention_option
@task_rows_option
@listen_option
@option(
    "--series-budget",
    type=click.IntRange(1000),
    default=190_000,
    help="The most series over all workers' /metrics.",
)
@option(
    "--commit-seconds",
    type=click.FloatRange(0.05, 300),
    default=5.0,
    help="How often results reach the store.",
)
@option("--group", help="The consumer group. Each store needs its own.  [default: the topic prefix]")
@option(
    "--session-timeout",
    type=click.FloatRange(1, 1800),
    default=15.0,
    help="Seconds before a silent worker's partitions move.",
)
@option(
    "--accept-partition-change", is_flag=True, help="Go on although the topics' partition count has changed."
)
@kafka_options(required=True)
def worker(
    kafka: KafkaSettings,
    store: str,
    retention_days: int | None,
    task_rows: bool,
    listen: tuple[str, range],
    series_budget: int,
    commit_seconds: float,
    group: str | None,
    session_timeout: float,
    accept_partition_change: bool,
) -> None:
    """Turn Kafka's records into statistics: in the store, on the results topic and on /metrics.

    Run as many as there are partitions, one for each core. SIGTERM commits what has been read and exits 0.

    \b
      fleetprof worker --brokers kafka:9092 --store s3://profiles/fleet
    """
    # Until the worker takes over the signal, there is nothing to drain.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    from fleetprof.worker.app import run_worker
    from fleetprof.worker.lane import LaneOptions
    from fleetprof.worker.worker import WorkerOptions

    options = WorkerOptions(
        kafka=kafka,
        store=store,
        group=group or kafka.topic_prefix,
        commit_seconds=commit_seconds,
        session_timeout_seconds=session_timeout,
        series_budget=series_budget,
        lane=LaneOptions(task_rows=task_rows),
        accept_partition_change=accept_partition_change,
        retention_days=retention_days,
    )
    run_worker(options, *listen)
