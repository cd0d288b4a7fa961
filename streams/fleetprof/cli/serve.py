import os
import re
import socket
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import click

from fleetprof.cli.feedback import Problems, say
from fleetprof.cli.identity import identity_options
from fleetprof.cli.options import listen_option, option, store_option, task_rows_option
from fleetprof.cli.pacing import stop_on_signal
from fleetprof.cli.watch import WatchSettings, watch_options

if TYPE_CHECKING:
    from fleetprof.findings.delivery import Notifier
    from fleetprof.sources.context import Overrides


def _token(file: Path | None) -> str | None:
    token = (
        file.read_text(errors="replace").strip() if file else os.environ.get("FLEETPROF_TOKEN", "").strip()
    )
    if file and not token:
        raise click.BadParameter("the file is empty", param_hint="--token-file")
    return token or None


def _notifiers(alertmanagers: tuple[str, ...], webhooks: tuple[str, ...]) -> list["Notifier"]:
    from fleetprof.findings.delivery_receivers import Alertmanager, Webhook

    notifiers: dict[str, Notifier] = {}
    for name, kind, urls in (("alertmanager", Alertmanager, alertmanagers), ("webhook", Webhook, webhooks)):
        for number, url in enumerate(urls, 1):
            try:
                notifier = kind(url, f"{name}-{number}")
            except ValueError as error:
                raise click.BadParameter(str(error), param_hint=f"--{name}") from None
            notifiers.setdefault(notifier.key, notifier)
    return list(notifiers.values())


def _public_url(context: click.Context, parameter: click.Parameter, url: str | None) -> str | None:
    if url is None:
        return None
    from fleetprof.findings.delivery_receivers import check_url

    if set(url) & set("@?#"):
        raise click.BadParameter("it goes into every alert, so it cannot hold a password or a query")
    try:
        return check_url(url)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command(short_help="Run the detectors, send alerts, and serve the web page.")
@store_option("The store to read. It is made if it does not exist.", required=True)
@listen_option
@option(
    "--token-file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Holds the token that any address but loopback needs; or set FLEETPROF_TOKEN.",
)
@option(
    "--alertmanager", multiple=True, metavar="URL", help="Send findings there. Repeat it for each replica."
)
@option("--webhook", multiple=True, metavar="URL", help="POST each opening and end there. Can be repeated.")
@option(
    "--external-url",
    metavar="URL",
    callback=_public_url,
    help="Where people reach the page, for links in alerts.  [default: where it listens]",
)
@option("--allow-host", multiple=True, metavar="NAME", help="Another public name that the page goes by.")
@option(
    "--detect-seconds",
    type=click.FloatRange(0.05, 300),
    default=10.0,
    help="The pause between detector passes.",
)
@option(
    "--watch",
    multiple=True,
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Also collect this folder's captures into the store, as `collect --watch` does.",
)
@watch_options
@identity_options
@task_rows_option
def serve(
    store: str,
    listen: tuple[str, range],
    token_file: Path | None,
    alertmanager: tuple[str, ...],
    webhook: tuple[str, ...],
    external_url: str | None,
    allow_host: tuple[str, ...],
    detect_seconds: float,
    watch: tuple[Path, ...],
    watching: WatchSettings,
    overrides: "Overrides",
    rank: int | None,
    task_rows: bool,
) -> None:
    """Run the detectors over a store, send alerts, and serve the web page, the API and /metrics.

    Several may share a store: one runs the detectors and the others stand by. SIGTERM exits 0.

    \b
      fleetprof serve --store ./store
      fleetprof serve --store s3://profiles/fleet --alertmanager http://alertmanager:9093
      fleetprof serve --store ./store --watch /var/profiles --workload qwen3-train
    """
    if watching.delete and not watch:
        raise click.UsageError("--delete needs --watch")
    with stop_on_signal() as stop, ExitStack() as opened:
        token, notifiers = _token(token_file), _notifiers(alertmanager, webhook)
        from fleetprof.collector.destinations import ToStore
        from fleetprof.collector.identity import Identity, from_environment
        from fleetprof.collector.watching import watch as watch_folders
        from fleetprof.findings.service import FindingsService
        from fleetprof.server.http import serving
        from fleetprof.server.metrics import Metrics
        from fleetprof.server.web.site import Site
        from fleetprof.store.files import StoreUnavailableError
        from fleetprof.store.store import Store

        # A place that can never be a store ends the command. One that is away is waited for.
        with suppress(StoreUnavailableError):
            Store(store, create=True)
        service, metrics = FindingsService(store, notifiers, detect_seconds), Metrics()
        address = opened.enter_context(
            serving(
                *listen,
                [service, metrics] if watch else [service],
                readiness=lambda: service.trouble,
                site=Site(store, service.findings),
                token=token,
                allowed_hosts=[*allow_host, *filter(None, [urlsplit(external_url or "").hostname])],
            )
        )
        service.external_url = external_url or re.sub(
            r"(?<=//)(0\.0\.0\.0|\[::\])", socket.gethostname(), address
        )
        opened.enter_context(service)
        say(f"The page is at {address}/ and metrics are at {address}/metrics. Ctrl-C stops it.")
        if watch:
            destination = opened.enter_context(closing(ToStore(store, task_rows, metrics)))
            identity = Identity(overrides, rank, from_environment(False))
            watch_folders(watch, destination, identity, watching, Problems(), stop)
        else:
            stop.wait()
