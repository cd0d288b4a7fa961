"""Requests and responses, and the headers that every response of the site carries."""

from collections.abc import Callable
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

import orjson

Environ = dict[str, Any]

# The chart library fills an empty <style> through the CSSOM, which this hash of no text allows.
_EMPTY_STYLE = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"
_ALWAYS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' {_EMPTY_STYLE}; img-src 'self' data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@dataclass
class Response:
    body: bytes
    content_type: str = "application/json"
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)

    def send(self, environ: Environ, start_response: Callable[..., Any]) -> list[bytes]:
        headers = _ALWAYS | {"Content-Type": self.content_type, "Content-Length": str(len(self.body))}
        start_response(
            f"{self.status} {HTTPStatus(self.status).phrase}", list((headers | self.headers).items())
        )
        return [] if environ["REQUEST_METHOD"] == "HEAD" else [self.body]


class RequestError(Exception):
    """The request is not answered. The message says why, to whoever sent it."""

    def __init__(self, cause: str, status: int = 400, headers: dict[str, str] | None = None) -> None:
        super().__init__(cause)
        self.response = Response(orjson.dumps({"error": cause}), status=status, headers=headers or {})
