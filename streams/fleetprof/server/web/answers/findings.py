"""What the detectors have found."""

from typing import Any

import polars as pl

from fleetprof.findings.finding import Finding
from fleetprof.server.web.answers.plain import plain_view
from fleetprof.server.web.exchange import RequestError
from fleetprof.server.web.query import Query
from fleetprof.views.view import View

_COLUMNS = pl.Schema(
    dict.fromkeys(
        ("id", "kind", "state", "workload", "summary", "op_type", "input_shapes", "host"), pl.String
    )
    | dict.fromkeys(
        ("device", "device_count", "onset_ns", "opened_ns", "updated_ns", "resolved_ns"), pl.Int64
    )
    | dict.fromkeys(("change", "lost_device_hours_a_day"), pl.Float64)
)


def findings(query: Query) -> View:
    """All that are open, the costliest first; then those that were in the range."""
    asked, (since, until) = query.asked, query.range_ns

    def is_wanted(each: Finding) -> bool:
        return (
            (
                each.state == "open"
                or (each.onset_ns < until and each.updated_ns > since and not each.withdrawn)
            )
            and asked.workload in (None, each.workload)
            and asked.op_type in (None, each.op_type, *(one["op_type"] for one in each.signatures))
            and (
                asked.host is None
                or any(
                    one["host"] == asked.host and asked.device in (None, one["device"])
                    for one in (*each.devices, vars(each))
                )
            )
        )

    rows = [[getattr(each, name) for name in _COLUMNS] for each in query.findings() if is_wanted(each)]
    data = pl.DataFrame(rows, _COLUMNS, orient="row")
    order = (pl.col("state") == "open", "lost_device_hours_a_day", "onset_ns")
    return plain_view("Findings", data.sort(order, descending=True))


def finding(query: Query) -> dict[str, Any]:
    if not query.finding:
        raise RequestError("give `id`")
    return query.finding.to_json()
