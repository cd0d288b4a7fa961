"""Answers the page's requests from a store."""

from collections.abc import Callable

import orjson

from fleetprof.findings.finding import Finding
from fleetprof.server.web.assets import asset
from fleetprof.server.web.exchange import Environ, Response


class Site:
    def __init__(self, location: str, findings: Callable[[], list[Finding]]) -> None:
        self._location, self._findings = location, findings

    def respond(self, environ: Environ) -> Response:
        if environ["PATH_INFO"] == "/api/findings":
            return Response(orjson.dumps({"rows": [finding.to_json() for finding in self._findings()]}))
        return asset(environ)
