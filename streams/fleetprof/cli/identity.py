"""The options that say whose records these are."""

from functools import wraps
from typing import Any

import click

from fleetprof.cli.options import Command, combined, option


def _labels(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if wrong := [pair for pair in pairs if "=" not in pair[1:]]:
        raise click.BadParameter(f"give KEY=VALUE, not {wrong[0]!r}")
    return dict(pair.split("=", 1) for pair in pairs)


def _with_overrides(command: Command) -> Command:
    @wraps(command)
    def run(host: str | None, device: int | None, workload: str | None, labels: Any, **given: Any) -> Any:
        from fleetprof.records.kinds import SESSION, SOURCE_FIELDS
        from fleetprof.records.rules import checked_values
        from fleetprof.sources.context import Overrides

        values = {"workload": workload, "labels": labels, "host": host or "", "rank": given["rank"]}
        try:
            checked_values([*SESSION.fields, SOURCE_FIELDS[0]], values)
        except ValueError as error:
            raise click.UsageError(str(error)) from None
        return command(overrides=Overrides(host, device, workload, labels), **given)

    return run


# Gives the command `overrides` and `rank`.
identity_options = combined(
    option("--workload", help="The job that these captures belong to."),
    option(
        "--label",
        "labels",
        multiple=True,
        metavar="KEY=VALUE",
        callback=_labels,
        help="Context, such as a version.",
    ),
    option("--rank", type=click.IntRange(0), help="The rank of the process that made them."),
    option("--host", help="The host of captures that do not name theirs."),
    option("--device", type=click.IntRange(0, 65535), help="The device of captures that do not name theirs."),
    _with_overrides,
)
