"""What one receiver is still owed, and when to try again."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

from fleetprof.findings.finding import Finding

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 1, 120
# A slow receiver must not keep the lease from being renewed.
_LONGEST_STEP_SECONDS = 5
# Closed findings that a receiver which is away may be owed. The oldest go first.
_MOST_OWED_ENDINGS = 1000

log = logging.getLogger(__name__)


class DeliveryError(Exception):
    """Its message holds no part of the receiver's address, which may be a secret."""


class Notifier(Protocol):
    # For logs and metrics, and for the record of what it has been told.
    name: str
    key: str
    findings_a_request: int
    # Set for a receiver that forgets an open finding unless it hears of it again.
    repeat_seconds: float | None

    def send(self, findings: Sequence[Finding], external_url: str, now: float) -> None:
        """Raises DeliveryError unless the receiver has taken them."""


class Delivery:
    """Follows a finding from when it is seen open until its end is told. One never seen open is history."""

    def __init__(self, notifier: Notifier) -> None:
        self.notifier = notifier
        self.attempts = {"delivered": 0, "failed": 0}
        self._followed: dict[str, Finding] = {}
        self._told_at: dict[str, float] = {}
        self._retry_seconds = self._retry_at = 0.0

    def save(self) -> dict[str, Any]:
        # Enough to tell of a finding's end, should the detectors have forgotten it by then.
        kept = ("id", "kind", "workload", "summary", "onset_ns", "opened_ns")
        followed = {key: {name: getattr(each, name) for name in kept} for key, each in self._followed.items()}
        return {"followed": followed, "told": sorted(self._told_at)}

    def restore(self, saved: dict[str, Any]) -> None:
        self._followed = {key: Finding(**values) for key, values in saved.get("followed", {}).items()}
        self._told_at = dict.fromkeys(saved.get("told", ()), 0.0)

    def step(self, findings: Sequence[Finding], external_url: str, now: float) -> None:
        self._follow(findings, now)
        if now < self._retry_at:
            return
        due = [finding for finding in self._followed.values() if self._is_due(finding, now)]
        size, deadline = self.notifier.findings_a_request, time.monotonic() + _LONGEST_STEP_SECONDS
        for start in range(0, len(due), size):
            if time.monotonic() > deadline or not self._send(due[start : start + size], external_url, now):
                break

    def _follow(self, findings: Sequence[Finding], now: float) -> None:
        current = {finding.id: finding for finding in findings}
        for key, finding in self._followed.items():
            if key not in current and finding.state == "open":
                self._followed[key] = replace(finding, state="resolved", resolved_ns=int(now * 1e9))
        self._followed |= {
            key: each for key, each in current.items() if each.state == "open" or key in self._followed
        }
        ended = [key for key, finding in self._followed.items() if finding.state != "open"]
        for key in ended[:-_MOST_OWED_ENDINGS]:
            self._forget(key)

    def _is_due(self, finding: Finding, now: float) -> bool:
        if finding.state != "open" or finding.id not in self._told_at:
            return True
        repeat = self.notifier.repeat_seconds
        return repeat is not None and now - self._told_at[finding.id] >= repeat

    def _send(self, findings: Sequence[Finding], external_url: str, now: float) -> bool:
        try:
            self.notifier.send(findings, external_url, now)
        except DeliveryError as error:
            self.attempts["failed"] += 1
            self._retry_seconds = min(2 * self._retry_seconds or _FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS)
            self._retry_at = now + self._retry_seconds
            log.warning("%s: %s. Trying again in %d s", self.notifier.name, error, self._retry_seconds)
            # To the back of the queue, so that one which is always refused does not block the rest.
            for finding in findings:
                self._followed[finding.id] = self._followed.pop(finding.id)
            return False
        self.attempts["delivered"] += 1
        self._retry_seconds = 0
        for finding in findings:
            if finding.state == "open":
                self._told_at[finding.id] = now
            else:
                self._forget(finding.id)
        return True

    def _forget(self, key: str) -> None:
        del self._followed[key]
        self._told_at.pop(key, None)
