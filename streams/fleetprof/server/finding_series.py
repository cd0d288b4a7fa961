"""Findings as metrics, and the names that they go by in alerts."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import get_args
from urllib.parse import urlencode

from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily, Metric

from fleetprof.findings.finding import Finding, Kind, State

# Name, severity, summary. A leak or a silent rank ends the job; the others only slow it.
ALERTS: dict[Kind, tuple[str, str, str]] = {
    "regression": ("FleetprofRegression", "warning", "Kernels have become slower."),
    "straggler": ("FleetprofStraggler", "warning", "A device is slower than its peers."),
    "fallback": ("FleetprofFallback", "warning", "An op has fallen back to the AI CPU."),
    "memory_leak": ("FleetprofMemoryLeak", "critical", "A device's memory keeps growing."),
    "silent": ("FleetprofSilentRank", "critical", "A rank is silent while its peers run."),
}
# For each kind, so that a flood of one hides none of another.
MOST_WITH_SERIES = 100

_LONGEST_LABEL = 500
# A summary's figures move with every window, and each new wording is a new series.
_WORDING_LIFE_NS = 900 * 10**9
_GAUGES: list[tuple[str, str, Callable[[Finding], float | None]]] = [
    ("open", "1 for each open finding.", lambda _: 1),
    ("change_ratio", "0.1 is 10% slower.", lambda finding: finding.change),
    ("lost_devices", "Device time lost in a unit of time.", lambda f: f.lost_device_hours_a_day / 24),
    ("onset_timestamp_seconds", "The first window that shows it.", lambda finding: finding.onset_ns / 1e9),
]


def identity_labels(finding: Finding) -> dict[str, str]:
    """Only what never changes while it is open: an alert with new labels would page again."""
    return {"finding": finding.id, "kind": finding.kind, "workload": finding.workload}


def page_url(external_url: str, finding: Finding) -> str:
    return f"{external_url.rstrip('/')}/?{urlencode({'page': 'finding', 'id': finding.id})}"


class FindingSeries:
    def __init__(self) -> None:
        self._wordings: dict[tuple[str, int], dict[str, str]] = {}

    def families(self, findings: Sequence[Finding], external_url: str) -> Iterator[Metric]:
        counts = Counter((finding.kind, finding.state) for finding in findings)
        totals = GaugeMetricFamily("fleetprof_findings", "Findings remembered.", labels=["kind", "state"])
        for kind in ALERTS:
            for state in get_args(State):
                totals.add_metric([kind, state], counts[kind, state])
        yield totals

        shown = _costliest_open(findings)
        for name, doc, value_of in _GAUGES:
            family = GaugeMetricFamily(f"fleetprof_finding_{name}", doc)
            for finding in shown:
                if (value := value_of(finding)) is not None:
                    family.add_sample(family.name, identity_labels(finding), value)
            yield family

        info = InfoMetricFamily("fleetprof_finding", "What an open finding is about, and its page.")
        wordings = {}
        for finding in shown:
            key = finding.id, (finding.updated_ns - finding.opened_ns) // _WORDING_LIFE_NS
            wordings[key] = self._wordings.get(key) or _wording(finding)
            info.add_metric(
                [], identity_labels(finding) | wordings[key] | {"url": page_url(external_url, finding)}
            )
        self._wordings = wordings
        yield info


def _costliest_open(findings: Sequence[Finding]) -> list[Finding]:
    ranked = sorted(
        (finding for finding in findings if finding.state == "open"),
        key=lambda finding: (-finding.lost_device_hours_a_day, finding.opened_ns),
    )
    return [each for kind in ALERTS for each in [f for f in ranked if f.kind == kind][:MOST_WITH_SERIES]]


def _wording(finding: Finding) -> dict[str, str]:
    values = {
        name: getattr(finding, name) for name in ("summary", "op_type", "input_shapes", "host", "device")
    }
    return {name: str(value)[:_LONGEST_LABEL] for name, value in values.items() if value is not None}
