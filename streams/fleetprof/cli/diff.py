from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from fleetprof.cli.feedback import Problems, say
from fleetprof.cli.options import option, store_option, time_ns
from fleetprof.cli.viewing import output_options, read_captures, show

if TYPE_CHECKING:
    from fleetprof.views.view import Rows, Selection


@click.command(short_help="Compare two captures, or two selections from a store.")
@click.argument("before")
@click.argument("after")
@store_option("BEFORE and AFTER select from this store.")
@output_options("CSV and JSON have the most time lost first.", rows=30)
@option("--workload", help="Only this workload, on both sides.")
@option(
    "--fail-above",
    type=click.FloatRange(0),
    metavar="PERCENT",
    help="Exit with 1 if the slower signatures add more than this to kernel time.",
)
def diff(
    before: str,
    after: str,
    store: str | None,
    form: str,
    workload: str | None,
    fail_above: float | None,
    rows: int,
) -> None:
    """Say which signatures are slower a call, faster, new or gone, beyond the noise between runs.

    BEFORE and AFTER are each a file, a capture's folder or a folder of captures. With --store, each is a list
    of tests with commas between: a time range FROM..TO, of which either end may be left out, and KEY=VALUE
    for a label or for workload, host, device, session, chip or rank.

    \b
      fleetprof diff ./last-release ./candidate --fail-above 2
      fleetprof diff --store ./store --workload qwen3-train 3h..2h 1h..
      fleetprof diff --store ./store cann_version=8.3 cann_version=9.0,host=node-7
    """
    from fleetprof.findings.comparison import compare
    from fleetprof.findings.comparison_view import proven_loss
    from fleetprof.store.store import Store
    from fleetprof.views.view import Selection

    problems, typed = (
        Problems(),
        click.get_current_context().get_parameter_source("store") == ParameterSource.COMMANDLINE,
    )
    # Two paths that are typed win over a store that the environment names.
    if store and (typed or not (Path(before).exists() and Path(after).exists())):
        opened = Store(store)
        old, new = (_selection(opened, text, workload) for text in (before, after))
    else:
        old, new = (
            Selection(read_captures((Path(path),), "signatures", problems), workload)
            for path in (before, after)
        )
    view = compare(old, new)
    show(view, form, rows)
    if fail_above is not None and (loss := 100 * proven_loss(view)) > fail_above:
        say(f"error: the slower signatures add {loss:.2f}% to kernel time, and {fail_above:g}% is allowed")
        problems.any_rejected = True
    problems.exit()


def _selection(store: "Rows", text: str, workload: str | None) -> "Selection":
    from fleetprof.findings.labelled import Labelled
    from fleetprof.views.view import Selection

    context = click.get_current_context()
    fields: dict[str, Any] = {"workload": workload}
    labels = {}
    for test in text.split(","):
        key, is_pair, value = test.partition("=")
        if not is_pair and ".." in test:
            ends = (time_ns(context, context.command.params[0], end or None) for end in test.split("..", 1))
            fields["since_ns"], fields["until_ns"] = ends
        elif not is_pair or not key:
            raise click.UsageError(f"with --store, give FROM..TO or KEY=VALUE, not {test!r}")
        elif key == "device":
            fields[key] = click.IntRange(0, 65535).convert(value, None, context)
        elif key in ("workload", "host"):
            fields[key] = value
        else:
            labels[key] = value
    return Selection(Labelled(store, labels) if labels else store, **fields)
