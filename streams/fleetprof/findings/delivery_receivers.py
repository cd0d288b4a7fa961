"""Alertmanager and webhooks, over HTTP."""

import base64
import hashlib
import re
import urllib.error
import urllib.request
from collections.abc import Sequence
from datetime import UTC, datetime
from http.client import HTTPException
from typing import Any
from urllib.parse import unquote, urlsplit

import orjson

from fleetprof.findings.delivery import DeliveryError
from fleetprof.findings.finding import Finding
from fleetprof.server.finding_series import ALERTS, identity_labels, page_url

_TIMEOUT_SECONDS = 5
# An alert outlives a restart of `serve`, and so does not fire again after it.
_ALERT_LIFE_SECONDS = 900


def check_url(url: str) -> str:
    """Raises ValueError, which does not repeat the URL."""
    try:
        parts = urlsplit(url)
        is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_sound = False
    if not is_sound or not re.fullmatch(r"[!-~]+", url):
        raise ValueError("give an http:// or https:// address, in ASCII and without spaces")
    return url


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would turn the POST into a GET, and take the password elsewhere."""

    def redirect_request(self, *_: Any) -> None:
        return None


class _Receiver:
    def __init__(self, url: str, name: str, path: str = "") -> None:
        parts = urlsplit(check_url(url))
        self._headers = {"Content-Type": "application/json", "User-Agent": "fleetprof"}
        if parts.username is not None:
            login = f"{unquote(parts.username)}:{unquote(parts.password or '')}".encode()
            self._headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"
        if path:
            parts = parts._replace(path=parts.path.rstrip("/").removesuffix(path) + path)
        self._url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        self.name = name
        self.key = hashlib.blake2b(self._url.encode(), digest_size=8).hexdigest()

    def _post(self, body: object, headers: dict[str, str] | None = None) -> None:
        request = urllib.request.Request(self._url, orjson.dumps(body), self._headers | (headers or {}))
        try:
            urllib.request.build_opener(_NoRedirects).open(request, timeout=_TIMEOUT_SECONDS).close()
        except urllib.error.HTTPError as error:
            error.close()
            raise DeliveryError(f"it answered with status {error.code}") from None
        except (OSError, HTTPException, ValueError) as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            raise DeliveryError(f"it cannot be reached ({type(cause).__name__})") from None


class Webhook(_Receiver):
    findings_a_request = 1
    repeat_seconds: float | None = None

    def __init__(self, url: str, name: str = "webhook") -> None:
        super().__init__(url, name)

    def send(self, findings: Sequence[Finding], external_url: str, now: float) -> None:
        for finding in findings:
            event = "opened" if finding.state == "open" else finding.state
            body = {"event": event, "url": page_url(external_url, finding), "finding": finding.to_json()}
            self._post(body, {"Idempotency-Key": f"{finding.id}-{event}"})


class Alertmanager(_Receiver):
    findings_a_request = 64
    repeat_seconds: float | None = 60

    def __init__(self, url: str, name: str = "alertmanager") -> None:
        super().__init__(url, name, "/api/v2/alerts")

    def send(self, findings: Sequence[Finding], external_url: str, now: float) -> None:
        self._post([_alert(finding, page_url(external_url, finding), now) for finding in findings])


def _alert(finding: Finding, url: str, now: float) -> dict[str, Any]:
    """Its labels are those of the shipped rules' alert, so Alertmanager takes the two for one."""
    name, severity, summary = ALERTS[finding.kind]
    ends = now + _ALERT_LIFE_SECONDS if finding.state == "open" else now
    return {
        "labels": {"alertname": name, "severity": severity, **identity_labels(finding)},
        "annotations": {"summary": summary, "description": finding.summary, "url": url},
        # A host's clock may be ahead, and Alertmanager refuses an alert that ends before it starts.
        "startsAt": datetime.fromtimestamp(min(finding.opened_ns / 1e9, now), UTC).isoformat(),
        "endsAt": datetime.fromtimestamp(ends, UTC).isoformat(),
        **({"generatorURL": url} if url.startswith("http") else {}),
    }
