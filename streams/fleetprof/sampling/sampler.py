"""Takes one window in each of this host's slots, until the time is up or it is stopped."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from threading import Event

from fleetprof.errors import FleetprofError, Problem
from fleetprof.sampling.dynamic_profile import DynamicProfile
from fleetprof.sampling.files import why_no_room
from fleetprof.sampling.lifecycle import Collection
from fleetprof.sampling.passes import Pass
from fleetprof.sampling.rotation import Rotation, next_slot_ms
from fleetprof.wording import plural

log = logging.getLogger(__name__)

ROTATION_FILE = "fleetprof_sampler.json"
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class DutyCycle:
    # The name whose hash places the slots.
    host: str
    interval_ms: int
    timeout_ms: int
    storage_limit_bytes: int
    period_seconds: int | None = None
    most_slots: int | None = None
    at_once: bool = False


class Sampler:
    def __init__(
        self, job: DynamicProfile, cycle: DutyCycle, on_problem: Callable[[Problem], None], stop: Event
    ) -> None:
        self._job = job
        self._cycle = cycle
        self._on_problem = on_problem
        self._stop = stop
        self._collection = Collection(job)

    def run(self, passes: Sequence[Pass], job_id: str, devices: Sequence[int]) -> None:
        """Leaves no request standing, however it ends. The period's end lets a window finish."""
        try:
            try:
                self._collection.init(devices)
                self._collection.start(job_id)
                self._fill_slots(Rotation(passes, self._job.config.with_name(ROTATION_FILE)))
            finally:
                self._collection.uninit()
        except OSError as error:
            raise FleetprofError(self._cause(error)) from error

    def _fill_slots(self, rotation: Rotation) -> None:
        cycle, slots = self._cycle, 0
        ends = time.monotonic() + (cycle.period_seconds or math.inf)
        while slots != cycle.most_slots:
            now_ms = time.time_ns() // 10**6
            wait = (next_slot_ms(cycle.host, cycle.interval_ms, now_ms) - now_ms) / 1000
            if not slots:
                wait = 0 if cycle.at_once else wait
                log.info("the first window, %s, is due in %.0f s", rotation.due.group, wait)
            if self._stop.wait(min(wait, ends - time.monotonic())) or time.monotonic() >= ends:
                return
            slots += 1
            try:
                self._take_window(rotation)
            except OSError as error:
                # A full or absent disk may be back by the next slot.
                self._on_problem(Problem(str(self._job.config), self._cause(error)))

    def _take_window(self, rotation: Rotation) -> None:
        group = rotation.due.group
        if cause := why_no_room(self._job.windows, self._cycle.storage_limit_bytes):
            self._on_problem(Problem(str(self._job.windows), f"no window is asked for: {cause}"))
            return
        self._collection.start_pass(rotation.due)
        try:
            ends = time.monotonic() + self._cycle.timeout_ms / 1000
            while not ((answers := self._job.answers()) and all(answers.values())):
                if time.monotonic() >= ends or self._stop.wait(_POLL_SECONDS):
                    break
        finally:
            self._collection.stop_pass()

        waited = f"{self._cycle.timeout_ms / 1000:g} s"
        if answers and all(answers.values()):
            log.info("%s: %s in %s", group, plural(len(answers), "window"), min(answers).parent)
        elif not self._stop.is_set():
            for window in (window for window, ended in answers.items() if not ended):
                self._on_problem(Problem(str(window), f"the window began, and did not end within {waited}"))
            if not answers:
                cause = (
                    f"the job did not answer within {waited}. Check that it runs and steps, that it has "
                    f"PROF_CONFIG_PATH={self._job.config.parent}, that it can write to {self._job.windows}, "
                    "and that it has the ranks that --device and --first-rank select"
                )
                self._on_problem(Problem(str(self._job.config), cause))
        # A group that was never tried keeps its turn. One that fails must not hold up the others.
        if answers:
            rotation.advance()

    @staticmethod
    def _cause(error: OSError) -> str:
        return f"cannot use {error.filename or 'a file'}: {error.strerror}"
