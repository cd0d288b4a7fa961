"""The command's entry point."""

import errno
from typing import Any

import click

from fleetprof.cli.collect import collect
from fleetprof.cli.demo import demo
from fleetprof.cli.diff import diff
from fleetprof.cli.findings import findings
from fleetprof.cli.logs import start_logging
from fleetprof.cli.rejected import rejected
from fleetprof.cli.report import report
from fleetprof.cli.sample import sample
from fleetprof.cli.sanitize import sanitize
from fleetprof.cli.serve import serve
from fleetprof.cli.simulate import simulate
from fleetprof.cli.store import store
from fleetprof.cli.worker import worker
from fleetprof.errors import FleetprofError
from fleetprof.wording import printable


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except FleetprofError as error:
            raise click.ClickException(printable(str(error))) from error
        except OSError as error:
            # Polars gives no error number. A reader such as `head` has simply seen enough.
            if "Broken pipe" in str(error):
                raise BrokenPipeError(errno.EPIPE, "Broken pipe") from error
            raise click.ClickException(printable(str(error))) from error


@click.group(
    cls=_Group,
    commands=[
        collect,
        demo,
        diff,
        findings,
        rejected,
        report,
        sample,
        sanitize,
        serve,
        simulate,
        store,
        worker,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110, "show_default": True},
)
@click.version_option(package_name="fleetprof")
def main() -> None:
    """Continuous profiling for fleets of Huawei Ascend NPUs.

    Start with `fleetprof demo`, or `fleetprof report PATH` on a capture.

    Every option can also come from a variable: FLEETPROF_TOPIC_PREFIX for --topic-prefix, and so on. The exit
    status is 0; 1 if any input was rejected or the work failed; 2 for a wrong call.
    """
    start_logging()
