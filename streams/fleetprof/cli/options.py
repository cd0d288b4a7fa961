"""Options that several commands share."""

import os
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import wraps
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from fleetprof.broker.settings import KafkaSettings

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

DEFAULT_PORT = 9464
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def option(flag: str, *names: str, **settings: Any) -> Decorator:
    """An option that can also come from its FLEETPROF_* variable."""
    variable = "FLEETPROF_" + flag.split("/")[0].removeprefix("--").replace("-", "_").upper()
    return click.option(flag, *names, envvar=variable, **settings)


def combined(*decorators: Decorator) -> Decorator:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def choose_one(**given: object) -> str:
    """The name of the one that is set. What is typed wins over what the environment holds."""
    context = click.get_current_context()
    chosen = [name for name, value in given.items() if value]
    typed = [name for name in chosen if context.get_parameter_source(name) == ParameterSource.COMMANDLINE]
    if len(typed or chosen) != 1:
        spelled = ["PATH" if name == "paths" else f"--{name}" for name in given]
        raise click.UsageError(f"give exactly one of {', '.join(spelled[:-1])} and {spelled[-1]}")
    return (typed or chosen)[0]


def store_option(help: str, required: bool = False) -> Decorator:
    return option("--store", metavar="FOLDER|s3://...", required=required, help=help)


task_rows_option = option(
    "--task-rows", is_flag=True, help="Also store a row for each execution, which --view op-summary needs."
)
retention_option = option(
    "--retention-days",
    type=click.IntRange(1, 36_500),
    help="Sets how long the store keeps results after they were written. A new store keeps them for 30 days.",
)
spool_options = combined(
    option(
        "--aggregate",
        is_flag=True,
        help="Run the engine here, and send Kafka only its rows: far fewer bytes.",
    ),
    option(
        "--spool",
        type=click.Path(file_okay=False, path_type=Path),
        help="Where frames wait while Kafka is away.  [default: under ~/.local/state/fleetprof/spool]",
    ),
    option(
        "--spool-mb",
        type=click.IntRange(0),
        default=1024,
        help="Past this size, frames are dropped and counted.",
    ),
    option("--patience", type=click.FloatRange(0), default=30, help="Seconds to wait for Kafka at the end."),
)


def kafka_options(required: bool = False) -> Decorator:
    """Gives the command `kafka`, which is None without --brokers."""

    def with_settings(command: Command) -> Command:
        @wraps(command)
        def run(sasl_password_file: Path | None, **given: Any) -> Any:
            fields = {name: given.pop(name) for name in KafkaSettings.__annotations__ if name in given}
            fields["tls"] |= bool(fields["tls_ca"] or fields["tls_cert"])
            password = os.environ.get("FLEETPROF_SASL_PASSWORD")
            try:
                if sasl_password_file:
                    password = sasl_password_file.read_text(errors="replace").rstrip("\r\n")
                kafka = KafkaSettings(**fields, sasl_password=password) if fields["brokers"] else None
            except ValueError as error:
                raise click.UsageError(str(error)) from None
            return command(kafka=kafka, **given)

        return run

    mechanisms = click.Choice(["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"], case_sensitive=False)
    return combined(
        option("--brokers", metavar="HOST:PORT,...", required=required, help="Kafka's bootstrap servers."),
        option(
            "--topic-prefix", default=KafkaSettings.topic_prefix, help="Topics are PREFIX.tasks and so on."
        ),
        option(
            "--partitions",
            type=click.IntRange(1, 10_000),
            default=KafkaSettings.partitions,
            help="For new topics.",
        ),
        option(
            "--replication-factor", type=click.IntRange(1), help="For new topics.  [default: the brokers']"
        ),
        option("--tls", is_flag=True, help="Connect with TLS. --tls-ca and --tls-cert imply it."),
        option("--tls-ca", type=_FILE, help="Trust this authority in place of the system's."),
        option("--tls-cert", type=_FILE, help="A client certificate."),
        option("--tls-key", type=_FILE, help="Its key, if that is a separate file."),
        option("--sasl-mechanism", type=mechanisms, help="Log in with SASL."),
        option("--sasl-username", help="The user to log in as."),
        option(
            "--sasl-password-file", type=_FILE, help="Holds the password; or set FLEETPROF_SASL_PASSWORD."
        ),
        with_settings,
    )


def _address(context: click.Context, parameter: click.Parameter, value: str | None) -> tuple[str, range]:
    if value is None:
        return "127.0.0.1", range(DEFAULT_PORT, DEFAULT_PORT + 32)
    found = re.fullmatch(r"(?:\[?(.*?)\]?:)?(\d{1,5})", value)
    if not found or int(found[2]) > 65535:
        raise click.BadParameter("give PORT or HOST:PORT")
    return found[1] or "127.0.0.1", range(int(found[2]), int(found[2]) + 1)


listen_option = option(
    "--listen",
    metavar="[HOST:]PORT",
    callback=_address,
    help=f"Where /metrics and the probes are.  [default: 127.0.0.1, the first free port from {DEFAULT_PORT}]",
)


def time_ns(context: click.Context, parameter: click.Parameter, value: str | None) -> int | None:
    if value is None:
        return None
    if ago := re.fullmatch(r"(\d{1,4})([smhd])", value.lower()):
        return time.time_ns() - int(ago[1]) * _SECONDS[ago[2]] * 10**9
    try:
        moment = datetime.fromisoformat(value.upper())
    except ValueError:
        raise click.BadParameter(
            "give an age such as 15m, 2h or 7d, or a time such as 2027-01-02T14:00"
        ) from None
    if not 1970 <= moment.year < 2100:
        raise click.BadParameter("give a year from 1970 to 2099")
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 10**6) * 1000
