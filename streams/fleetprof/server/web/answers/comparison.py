"""Two ranges or two versions, compared."""

from dataclasses import replace

import polars as pl

from fleetprof.errors import FleetprofError
from fleetprof.findings.comparison import compare
from fleetprof.server.web.exchange import RequestError
from fleetprof.server.web.query import Query
from fleetprof.views.table import shown_rows
from fleetprof.views.view import View

# The comparison holds each side's rows in memory.
_MOST_ROWS_A_SIDE = 6_000_000


def diff(query: Query) -> View:
    """Before is the stretch of equal length just before, or with `before_label` the same one."""
    asked, (since, until) = query.asked, query.range_ns
    if (asked.before_since_ns is None) != (asked.before_until_ns is None):
        raise RequestError("give both `before_from` and `before_to`, or neither")
    if asked.before_since_ns is not None:
        earlier = asked.before_since_ns, asked.before_until_ns
    else:
        earlier = (since, until) if asked.before_label else (2 * since - until, since)
    before = query.but(since_ns=earlier[0], until_ns=earlier[1], last_ns=None, label=asked.before_label)
    for name, side in {"before": before, "after": query}.items():
        if (rows := side.selection.scan("op").select(pl.len()).collect().item()) > _MOST_ROWS_A_SIDE:
            raise RequestError(
                f"`{name}` has {rows:,} rows, and at most {_MOST_ROWS_A_SIDE:,} are compared: "
                "choose a shorter range, or one host"
            )
    try:
        view = compare(before.selection, query.selection)
    except FleetprofError as error:
        raise RequestError(str(error)) from error
    return replace(view, data=shown_rows(view).select(view.data.columns))
