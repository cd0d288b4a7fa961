"""Runs the detectors over a live store and delivers what they find."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Self

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric

from fleetprof.errors import FleetprofError
from fleetprof.findings.delivery import Delivery, Notifier
from fleetprof.findings.finding import Finding
from fleetprof.findings.service_detection import DurableDetectors
from fleetprof.findings.service_lease import Lease
from fleetprof.server.finding_series import FindingSeries
from fleetprof.store.store import ConflictError

_LEASE_SECONDS = 60
_LONGEST_LEADING_PAUSE_SECONDS = 2
_PATIENCE_AT_EXIT_SECONDS = 20

log = logging.getLogger(__name__)


class FindingsService:
    """Of those on one store, one leads. The others show its findings, and take over when it goes.

    Detection has a thread to itself, so that reading a long history holds up neither the lease nor delivery.
    """

    def __init__(
        self,
        location: str,
        notifiers: Sequence[Notifier] = (),
        interval_seconds: float = 10,
        external_url: str = "",
        lease_seconds: float = _LEASE_SECONDS,
    ) -> None:
        # Where links to the web page begin. It may be set until the service is entered.
        self.external_url = external_url
        self._location, self._interval = location, interval_seconds
        self._lease = Lease(location, lease_seconds)
        self._deliveries = [Delivery(notifier) for notifier in notifiers]
        self._series = FindingSeries()
        self._detectors: DurableDetectors | None = None
        # The latest pass of this process's own detectors, while it leads.
        self._detected: dict[str, Any] = {}
        # None until the store has been read: that is not the same as no findings.
        self._findings: list[Finding] | None = None
        self._troubles: dict[str, str | None] = {"lead": "starting", "detection": None}
        self._stop, self._may_detect = threading.Event(), threading.Event()
        self._threads = [
            threading.Thread(target=self._repeat, args=(name, step), name=name, daemon=True)
            for name, step in {"lead": self._lead, "detection": self._detect}.items()
        ]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        deadline = time.monotonic() + _PATIENCE_AT_EXIT_SECONDS
        leading, detecting = self._threads
        leading.join(deadline - time.monotonic())
        if self._lease.is_mine and not leading.is_alive():
            with suppress(FleetprofError):
                self._lease.write(self._lease.notes, leaving=True)
        detecting.join(deadline - time.monotonic())

    def findings(self) -> list[Finding]:
        return list(self._findings or ())

    @property
    def trouble(self) -> str | None:
        """Why the findings may be out of date."""
        return self._troubles["lead"] or self._troubles["detection"]

    @property
    def is_leading(self) -> bool:
        return self._lease.is_mine

    def _repeat(self, name: str, step: Callable[[], float]) -> None:
        """A step gives the pause before the next."""
        pause = 0.0
        while not self._stop.wait(pause):
            try:
                pause, trouble = step(), None
            except FleetprofError as error:
                pause, trouble = self._interval, str(error)
            except Exception as error:
                pause, trouble = self._interval, f"{type(error).__name__}: {error!s:.300}"
            if trouble and trouble != self._troubles[name]:
                log.warning("findings are held up, and will be tried again: %s", trouble)
            self._troubles[name] = trouble

    def _detect(self) -> float:
        detectors, self._detectors = self._detectors, None
        if not self._may_detect.is_set():
            return min(self._interval, 0.2)
        with suppress(ConflictError):
            detectors = detectors or DurableDetectors(self._location)
            self._detected = {"findings": detectors.advance(), "passed_at": time.time()}
            self._detectors = detectors
        return self._interval

    def _lead(self) -> float:
        lease, was_mine = self._lease, self._lease.is_mine
        try:
            lease.look()
        except FleetprofError:
            if lease.is_mine:
                # Alertmanager would otherwise take the store's outage for the end of every finding.
                self._deliver([each for each in self._deliveries if each.notifier.repeat_seconds])
            elif lease.notes:
                self._show()
            raise
        if not lease.is_mine:
            if was_mine or self._findings is None:
                log.info("another `serve` runs the detectors: this one shows its findings and stands by")
            self._may_detect.clear()
            self._detected = {}
            self._show()
            return self._interval
        if not was_mine:
            log.info("this process runs the detectors")
            self._detected = {}
            for delivery in self._deliveries:
                delivery.restore(lease.notes.get("delivered", {}).get(delivery.notifier.key, {}))
            self._may_detect.set()
        if self._record():
            self._show()
            self._deliver(self._deliveries)
            self._record()
        return min(self._interval, _LONGEST_LEADING_PAUSE_SECONDS)

    def _record(self) -> bool:
        """Commits any news. The time of the last pass alone waits for the lease's renewal."""
        old = self._lease.notes
        delivered = {each.notifier.key: each.save() for each in self._deliveries}
        # A start without a receiver must not make the next one tell it everything again.
        new = old | self._detected | {"delivered": old.get("delivered", {}) | delivered}
        if all(old.get(part) == new.get(part) for part in ("findings", "delivered")):
            self._lease.notes = new
            return True
        return self._lease.write(new)

    def _show(self) -> None:
        self._findings = [Finding(**values) for values in self._lease.notes.get("findings", ())]

    def _deliver(self, deliveries: Sequence[Delivery]) -> None:
        for delivery in deliveries:
            delivery.step(self.findings(), self.external_url, time.time())

    def collect(self) -> Iterator[Metric]:
        if (findings := self._findings) is not None:
            yield from self._series.families(findings, self.external_url)
        yield InfoMetricFamily(
            "fleetprof_page", "Where the web page is.", {"url": self.external_url.rstrip("/")}
        )
        yield GaugeMetricFamily(
            "fleetprof_detectors_leading", "1 in the process that runs the detectors.", int(self.is_leading)
        )
        if passed_at := self._lease.notes.get("passed_at"):
            yield GaugeMetricFamily(
                "fleetprof_detectors_last_pass_timestamp_seconds", "When they last caught up.", passed_at
            )
        attempts = CounterMetricFamily(
            "fleetprof_notifications", "Requests to receivers.", labels=["receiver", "outcome"]
        )
        for delivery in self._deliveries:
            for outcome, count in delivery.attempts.items():
                attempts.add_metric([delivery.notifier.name, outcome], count)
        yield attempts
