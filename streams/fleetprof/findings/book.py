"""One workload's findings. Rows of a roster point to the finding that they are part of by its number."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fleetprof.engine.arrays import Array
from fleetprof.findings.finding import MOST_LISTED, Finding, Kind
from fleetprof.findings.roster import Roster
from fleetprof.findings.windows import Window
from fleetprof.records.results import WINDOW_NS

# A change must show in this many windows in a row, and be absent from this many to be over.
WINDOWS_TO_OPEN, WINDOWS_TO_RESOLVE = 4, 3
# Onsets this close are one event.
TOGETHER_NS = 2 * WINDOW_NS
# How far a host's clock may be off without harm.
LARGEST_SKEW_NS = 30 * WINDOW_NS

_MOST_CLOSED = 200
_PASSING_NS = 5 * WINDOW_NS


class Book:
    def __init__(self, workload: str) -> None:
        self.workload = workload
        self.entries: dict[int, Finding] = {}
        self.last_number = 0

    def open(self, kind: Kind, onset_ns: int, window: Window, **subject: Any) -> int:
        self.last_number += 1
        self.entries[self.last_number] = Finding(kind, self.workload, int(onset_ns), window.end_ns, **subject)
        return self.last_number

    def joinable(self, flags: Array, earliest_ns: int, latest_ns: int) -> int:
        """The open finding among these that began between these times or next to them, or 0."""
        for number, finding, _ in self.followed(flags):
            if earliest_ns - TOGETHER_NS <= finding.onset_ns <= latest_ns + TOGETHER_NS:
                return number
        return 0

    def followed(self, flags: Array) -> Iterator[tuple[int, Finding, Array]]:
        """Each open finding that these flags point to, with its rows."""
        for number in np.unique(flags[flags > 0]).tolist():
            if (finding := self.entries.get(number)) and finding.state == "open":
                yield number, finding, np.flatnonzero(flags == number)

    def release(
        self, flags: Array, rows: Array, window: Window, withdrawn: str | None = None
    ) -> list[Finding]:
        """Takes rows out of their findings, and resolves and gives those that have none left."""
        if not len(rows) or not flags[rows].any():
            return []
        before = list(self.followed(flags))
        flags[rows] = 0
        over = [finding for _, finding, members in before if not flags[members].any()]
        for finding in over:
            finding.close(window.end_ns, withdrawn=withdrawn)
        return over

    def prune(self) -> None:
        closed = [number for number, finding in self.entries.items() if finding.state != "open"]
        for number in closed[:-_MOST_CLOSED]:
            del self.entries[number]


def withdraw_if_passing(findings: list[Finding]) -> None:
    for finding in findings:
        if finding.updated_ns - finding.onset_ns <= _PASSING_NS:
            finding.evidence["withdrawn"] = "it passed by itself within five minutes"


def charge(finding: Finding, lost_ns: float, window: Window, windows: int = 1) -> None:
    """Adds what a window lost. A new finding is charged for all the windows that proved it."""
    lost_ns = max(float(lost_ns), 0.0)
    finding.lost_ns += round(lost_ns * (windows if finding.opened_ns == window.end_ns else 1))
    finding.lost_device_hours_a_day = round(24 * lost_ns / window.span_ns, 3)
    finding.updated_ns = window.end_ns


def list_devices(finding: Finding, devices: Roster, worst_first: Array, compared: int) -> None:
    finding.devices = devices.names[worst_first[:MOST_LISTED]].select("host", "device").to_dicts()
    finding.device_count, finding.devices_compared = len(worst_first), int(compared)


def list_signatures(finding: Finding, series: Roster, numbers: Array, shifts: Array, lost_ns: Array) -> None:
    worst = np.argsort(-lost_ns, kind="stable")[:MOST_LISTED]
    named = series.names[numbers[worst]].to_dicts()
    finding.signatures = [
        name | {"change": as_change(shift)} for name, shift in zip(named, shifts[worst], strict=True)
    ]
    finding.signature_count = len(numbers)


def as_change(shift: float) -> float:
    """From a difference of levels to a fraction: 0.1 is 10% slower."""
    return round(float(np.expm1(shift)), 4)


def common_subject(devices: Roster, numbers: Array) -> dict[str, Any]:
    """The host, and the device, that all of these share."""
    names = devices.names[numbers]
    if names["host"].n_unique() > 1:
        return {}
    return {"host": names["host"][0]} | ({"device": names["device"][0]} if len(numbers) == 1 else {})
