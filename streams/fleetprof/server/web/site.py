"""Answers the page's requests from a store."""

import io
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import orjson
import polars as pl

from fleetprof.errors import FleetprofError
from fleetprof.findings.finding import Finding
from fleetprof.server.web.answers import comparison, durations, findings, fleet, memory, totals
from fleetprof.server.web.assets import asset
from fleetprof.server.web.exchange import Environ, RequestError, Response
from fleetprof.server.web.parameters import parse
from fleetprof.server.web.query import Query
from fleetprof.server.web.snapshot import Snapshots
from fleetprof.views.catalog import build_view
from fleetprof.views.output import write_csv, write_json
from fleetprof.views.view import View

_RUNNING, _WAITING, _PATIENCE_SECONDS = 4, 48, 60

log = logging.getLogger(__name__)


def _report(name: str) -> Callable[[Query], View]:
    return lambda query: build_view(name, query.selection, quantiles=False)


OBJECTS: dict[str, Callable[[Query], dict[str, Any]]] = {
    "context": fleet.context,
    "finding": findings.finding,
}
TABLES: dict[str, Callable[[Query], View]] = {
    "findings": findings.findings,
    "workloads": fleet.workloads,
    "devices": fleet.devices,
    "activity": fleet.activity,
    "completeness": fleet.completeness,
    "ops": totals.ops,
    "signatures": totals.signatures,
    "heat-map": totals.heat_map,
    "history": durations.history,
    "quantiles": durations.quantiles,
    "distribution": durations.distribution,
    "pmu": durations.pmu,
    "diff": comparison.diff,
    "device-memory": memory.device_memory,
    "memory-spread": memory.memory_spread,
    **{
        name: _report(name)
        for name in ("op-statistic", "communication-statistic", "memory", "memory-holders")
    },
}


class Site:
    def __init__(self, location: str, findings: Callable[[], list[Finding]]) -> None:
        self._snapshots, self._findings = Snapshots(location), findings
        self._running = threading.Semaphore(_RUNNING)
        self._admitted = threading.Semaphore(_RUNNING + _WAITING)

    def respond(self, environ: Environ) -> Response:
        if not environ["PATH_INFO"].startswith("/api/"):
            return asset(environ)
        name = environ["PATH_INFO"].removeprefix("/api/")
        if name not in OBJECTS and name not in TABLES:
            raise RequestError(f"the API has {', '.join([*OBJECTS, *TABLES])}", 404)
        asked = parse(environ.get("QUERY_STRING", ""))
        if name in OBJECTS and asked.form != "json":
            raise RequestError(f"{name} is not a table, so it has no CSV")
        try:
            with self._turn():
                query = Query(self._snapshots.latest(), asked, self._findings)
                if name in OBJECTS:
                    return Response(orjson.dumps(OBJECTS[name](query)))
                return _table(name, TABLES[name](query), query)
        except FleetprofError as error:
            raise RequestError(str(error), 503) from error
        except (OSError, pl.exceptions.PolarsError) as error:
            log.warning("the query for %s failed: %.500s", name, error)
            raise RequestError("the store could not be read: the server's log has the cause", 503) from error

    @contextmanager
    def _turn(self) -> Iterator[None]:
        busy = RequestError("too many queries at once: try again shortly", 503, {"Retry-After": "5"})
        if not self._admitted.acquire(blocking=False):
            raise busy
        try:
            if not self._running.acquire(timeout=_PATIENCE_SECONDS):
                raise busy
            try:
                yield
            finally:
                self._running.release()
        finally:
            self._admitted.release()


def _table(name: str, view: View, query: Query) -> Response:
    asked, total, out = query.asked, view.data.height, io.BytesIO()
    shown = replace(view, data=view.data.head(asked.most_rows))
    if asked.form == "csv":
        # A file has no place to say that it was cut short.
        if total > asked.most_rows and not asked.limit:
            raise RequestError(f"that is {total:,} rows: narrow it, give `limit`, or use `fleetprof report`")
        write_csv(shown, out)
        saved = {"Content-Disposition": f'attachment; filename="fleetprof-{name}.csv"'}
        return Response(out.getvalue(), "text/csv; charset=utf-8", headers=saved)
    write_json(shown, out)
    since, until = (ns // 10**6 for ns in query.range_ns)
    facts = {"title": view.title, "from": since, "to": until, "notes": view.notes, "total_rows": total}
    return Response(orjson.dumps(facts | {"rows": orjson.Fragment(out.getvalue().strip())}))
