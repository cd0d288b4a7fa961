"""The order in which a collection is set up and taken down, whatever does the collecting."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from enum import Enum
from typing import Protocol

from fleetprof.errors import FleetprofError
from fleetprof.sampling import rules
from fleetprof.sampling.passes import Pass

log = logging.getLogger(__name__)


class Profiler(Protocol):
    """`end_pass` and `close` undo whatever was done, even after a call that failed halfway."""

    def open(self, job_id: str, devices: Sequence[int]) -> None: ...
    def begin_pass(self, wanted: Pass) -> None: ...
    def end_pass(self) -> None: ...
    def close(self) -> None: ...


class State(Enum):
    NEW = "not initialised"
    READY = "initialised, and not started"
    STARTED = "started"
    IN_PASS = "in a pass"


class OutOfOrderError(FleetprofError):
    """The call is refused, and nothing has changed."""


class Collection:
    """NEW -init-> READY -start-> STARTED -start_pass-> IN_PASS, and back by stop_pass, stop and uninit."""

    def __init__(self, profiler: Profiler) -> None:
        self.state = State.NEW
        self._profiler = profiler
        self._devices: list[int] = []

    def init(self, devices: Sequence[int] = ()) -> None:
        """No devices means all. Repeated, it leaves what runs alone, and the next start takes the devices."""
        self._devices = [rules.device_id(device) for device in devices]
        if self.state is State.NEW:
            self.state = State.READY

    def start(self, job_id: str) -> None:
        """Stops a collection that still runs. If it fails, it has cleaned up and may be tried again."""
        self._require("start", State.READY, State.STARTED, State.IN_PASS)
        rules.job_id(job_id)
        if self.state is not State.READY:
            self.stop()
        with ExitStack() as on_failure:
            on_failure.callback(self._profiler.close)
            self._profiler.open(job_id, self._devices)
            on_failure.pop_all()
        self.state = State.STARTED

    def start_pass(self, wanted: Pass) -> None:
        """Stops a pass that still runs. If it fails, the collection stays started."""
        self._require("start a pass", State.STARTED, State.IN_PASS)
        rules.core_events(wanted.cube_events)
        rules.core_events(wanted.vector_events)
        self.stop_pass()
        self.state = State.IN_PASS
        with ExitStack() as on_failure:
            on_failure.callback(self.stop_pass)
            self._profiler.begin_pass(wanted)
            on_failure.pop_all()

    def stop_pass(self) -> None:
        """May be repeated. The profiler's errors are only logged, as the caller can do no more."""
        self._require("stop a pass", State.STARTED, State.IN_PASS)
        if self.state is State.IN_PASS:
            self.state = State.STARTED
            try:
                self._profiler.end_pass()
            except Exception as error:
                log.warning("the pass did not stop cleanly: %s", error)

    def stop(self) -> None:
        """Every step runs even if one fails, and the collection is stopped either way."""
        self._require("stop", State.STARTED, State.IN_PASS)
        try:
            self.stop_pass()
        finally:
            self.state = State.READY
            self._profiler.close()

    def uninit(self) -> None:
        """Allowed in any state. It fails only if the stop does, and a second call then succeeds."""
        try:
            if self.state in (State.STARTED, State.IN_PASS):
                self.stop()
        finally:
            self.state = State.NEW

    def _require(self, action: str, *states: State) -> None:
        if self.state not in states:
            raise OutOfOrderError(f"cannot {action}: the collection is {self.state.value}")
