"""The options of `collect --watch`, and its run."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import fields
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fleetprof.broker.settings import KafkaSettings
from fleetprof.cli.feedback import Problems
from fleetprof.cli.options import Command, combined, option
from fleetprof.cli.pacing import stop_on_signal
from fleetprof.collector.watch_settings import WatchSettings

if TYPE_CHECKING:
    from fleetprof.collector.identity import Identity

__all__ = ["WatchSettings", "run_watch", "watch_options"]


def _with_settings(command: Command) -> Command:
    @wraps(command)
    def run(**given: Any) -> Any:
        watching = WatchSettings(**{each.name: given.pop(each.name) for each in fields(WatchSettings)})
        return command(watching=watching, **given)

    return run


def _seconds(name: str, least: float, help: str) -> Any:
    default = getattr(WatchSettings, name.replace("-", "_"))
    return option(
        f"--{name}", type=click.FloatRange(least, 10**6), default=default, metavar="SECONDS", help=help
    )


# Gives the command `watching`.
watch_options = combined(
    option("--delete", is_flag=True, help="With --watch: delete a capture once all of it is delivered."),
    _seconds("settle", 0, "How long a capture must stay unchanged before it is taken."),
    _seconds("give-up", 0, "How long an incomplete one must stay unchanged before it is reported."),
    _seconds("poll", 0.01, "The pause between looks."),
    option(
        "--state",
        type=click.Path(file_okay=False, path_type=Path),
        help="Where --watch remembers what it has sent.  [default: under ~/.local/state/fleetprof/watch]",
    ),
    _with_settings,
)


def run_watch(
    paths: Sequence[Path],
    target: KafkaSettings | str,
    identity: "Identity",
    settings: WatchSettings,
    task_rows: bool,
    spooling: dict[str, Any],
    problems: Problems,
) -> None:
    """Until SIGTERM or SIGINT. What is not delivered by then is still in its files, for the next start."""
    with stop_on_signal() as stop, ExitStack() as opened:
        from fleetprof.collector.destinations import Destination, ToKafka, ToStore
        from fleetprof.collector.publisher import Publisher
        from fleetprof.collector.spool import Spool, default_folder
        from fleetprof.collector.watching import watch

        destination: Destination
        if isinstance(target, KafkaSettings):
            spool = Spool(spooling["spool"] or default_folder(target), spooling["spool_mb"] * 2**20)
            destination = ToKafka(target, opened.enter_context(closing(Publisher(target, spool))))
        else:
            destination = opened.enter_context(closing(ToStore(target, task_rows)))
        watch(paths, destination, identity, settings, problems, stop)
