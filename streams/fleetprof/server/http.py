"""Serves /metrics, /healthz and /readyz."""

import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, make_server

from prometheus_client import CollectorRegistry, ProcessCollector, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from fleetprof.errors import FleetprofError
from fleetprof.server.metrics import Metrics

# Gives what is wrong, or None.
Check = Callable[[], str | None]


class _QuietHandler(WSGIRequestHandler):
    timeout = 30

    def log_message(self, format: str, *args: Any) -> None:
        pass


@contextmanager
def serving(
    host: str, ports: range, metrics: Metrics, health: Check = lambda: None, readiness: Check = lambda: None
) -> Iterator[str]:
    """Listens on the first free one of the ports, and yields its address."""
    registry = CollectorRegistry()
    registry.register(metrics)
    ProcessCollector(registry=registry)
    metrics_app = make_wsgi_app(registry)
    checks = {"/healthz": health, "/readyz": readiness}

    def app(environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        if path == "/metrics":
            return metrics_app(environ, start_response)  # type: ignore[no-any-return]
        if path not in checks:
            status, text = "404 Not Found", "try /metrics, /healthz or /readyz"
        elif trouble := checks[path]():
            status, text = "503 Service Unavailable", trouble
        else:
            status, text = "200 OK", "ok"
        start_response(status, [("Content-Type", "text/plain; charset=utf-8")])
        return [f"{text}\n".encode()]

    class Server(ThreadingWSGIServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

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
