"""Serves /metrics, /healthz and /readyz, and the web page if there is one."""

import socket
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from wsgiref.simple_server import WSGIRequestHandler, make_server

from prometheus_client import CollectorRegistry, ProcessCollector, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer
from prometheus_client.registry import Collector

from fleetprof.errors import FleetprofError
from fleetprof.server.web.access import Access
from fleetprof.server.web.exchange import Environ, RequestError, Response

if TYPE_CHECKING:
    from fleetprof.server.web.site import Site

# Gives what is wrong, or None.
Check = Callable[[], str | None]


class _QuietHandler(WSGIRequestHandler):
    timeout = 30

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _plain(text: str, status: int) -> Response:
    return Response(f"{text}\n".encode(), "text/plain; charset=utf-8", status)


@contextmanager
def serving(
    host: str,
    ports: range,
    metrics: Collector | Sequence[Collector],
    health: Check = lambda: None,
    readiness: Check = lambda: None,
    site: "Site | None" = None,
    token: str | None = None,
    allowed_hosts: Collection[str] = (),
) -> Iterator[str]:
    """Listens on the first free one of the ports, and yields its address.

    With a site, all but the probes is guarded. `allowed_hosts` are the public DNS names that it goes by.
    """
    registry = CollectorRegistry()
    for collector in metrics if isinstance(metrics, Sequence) else [metrics]:
        registry.register(collector)
    ProcessCollector(registry=registry)
    metrics_app = make_wsgi_app(registry)
    checks = {"/healthz": health, "/readyz": readiness}
    access = Access(host, token, allowed_hosts) if site or token else None

    def app(environ: Environ, start_response: Callable[..., Any]) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        try:
            if path in checks:
                trouble = checks[path]()
                response = _plain(trouble or "ok", 503 if trouble else 200)
            elif access and (intercepted := access.intercept(environ)):
                response = intercepted
            elif path == "/metrics":
                return metrics_app(environ, start_response)  # type: ignore[no-any-return]
            else:
                response = site.respond(environ) if site else _plain("try /metrics, /healthz or /readyz", 404)
        except RequestError as error:
            response = error.response
        return response.send(environ, start_response)

    class Server(ThreadingWSGIServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        # A browser asks for all of the page's modules at once.
        request_queue_size = 128

    for port in ports:
        try:
            server = make_server(host, port, app, Server, _QuietHandler)
            break
        except OSError as error:
            if port == ports[-1]:
                raise FleetprofError(f"cannot listen on {host} port {port}: {error.strerror}") from error
    threading.Thread(target=server.serve_forever, args=(0.05,), name="http", daemon=True).start()
    try:
        yield f"http://{f'[{host}]' if ':' in host else host}:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()
