"""Two ranges or two versions, compared."""

from dataclasses import replace

from fleetprof.errors import FleetprofError
from fleetprof.findings.comparison import compare
from fleetprof.server.web.exchange import RequestError
from fleetprof.server.web.query import Query
from fleetprof.views.table import shown_rows
from fleetprof.views.view import View


def diff(query: Query) -> View:
    """Before is the stretch of equal length just before, or with `before_label` the same one."""
    # Left to itself, the range would be that of the later version alone.
    asked, (since, until) = query.asked, query.but(label=None).range_ns
    after = query.but(since_ns=since, until_ns=until, last_ns=None)
    if (asked.before_since_ns is None) != (asked.before_until_ns is None):
        raise RequestError("give both `before_from` and `before_to`, or neither")
    if asked.before_since_ns is not None:
        earlier = asked.before_since_ns, asked.before_until_ns
    else:
        earlier = (since, until) if asked.before_label else (2 * since - until, since)
    before = after.but(since_ns=earlier[0], until_ns=earlier[1], label=asked.before_label)
    try:
        view = compare(before.selection, after.selection)
    except FleetprofError as error:
        raise RequestError(str(error)) from error
    return replace(view, data=shown_rows(view).select(view.data.columns))
