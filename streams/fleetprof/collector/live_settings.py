"""A live source's settings. They are `collect`'s options, so that both take the same variables."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from fleetprof.broker.settings import KafkaSettings
from fleetprof.cli.identity import identity_options
from fleetprof.cli.options import kafka_options, spool_options
from fleetprof.collector.identity import Identity, from_environment, this_host
from fleetprof.collector.spool import Spool, default_folder
from fleetprof.sources.context import Overrides

# Someone's job is waiting to end, so this is far less than `collect` allows.
_PATIENCE_SECONDS = 5


@dataclass(frozen=True)
class LiveSettings:
    kafka: KafkaSettings
    identity: Identity
    host: str
    spool_folder: Path
    spool_bytes: int
    patience: float

    def spool(self) -> Spool:
        return Spool(self.spool_folder, self.spool_bytes)


@click.command()
@identity_options
@kafka_options()
@spool_options
def _settings(
    kafka: KafkaSettings | None,
    overrides: Overrides,
    rank: int | None,
    spool: Path | None,
    spool_mb: int,
    patience: float,
) -> LiveSettings:
    if kafka is None:
        raise click.UsageError("`brokers` is missing: give it, or set FLEETPROF_BROKERS")
    identity = Identity(overrides, rank, from_environment(in_job=True))
    host = overrides.host or this_host()
    return LiveSettings(kafka, identity, host, spool or default_folder(kafka), spool_mb * 2**20, patience)


def _arguments(given: Mapping[str, Any]) -> Iterator[str]:
    options = {parameter.name: parameter.opts[0] for parameter in _settings.params}
    for name, value in given.items():
        if name not in options:
            raise ValueError(f"`{name}` is not a setting: they are {', '.join(map(str, options))}")
        if isinstance(value, Mapping):
            yield from (f"{options[name]}={key}={text}" for key, text in value.items())
        elif value is not None and value is not False:
            yield options[name] if value is True else f"{options[name]}={value}"


def live_settings(given: Mapping[str, Any]) -> LiveSettings:
    """What is not given comes from FLEETPROF_* variables. Raises ValueError, naming a wrong one."""
    try:
        defaults = {"patience": _PATIENCE_SECONDS}
        with _settings.make_context("fleetprof", list(_arguments(given)), default_map=defaults) as context:
            settings: LiveSettings = _settings.invoke(context)
    except click.ClickException as error:
        raise ValueError(error.format_message()) from None
    return settings
