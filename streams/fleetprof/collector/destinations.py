"""Where a watcher delivers: Kafka or a store. While either is away, the files are what waits."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol

from fleetprof.broker.sender import Message
from fleetprof.broker.settings import KafkaSettings
from fleetprof.broker.topics import BrokerUnavailableError
from fleetprof.collector.edge import Edge
from fleetprof.collector.publisher import Publisher
from fleetprof.collector.spool import default_folder, state_home
from fleetprof.collector.watch_state import WatchState
from fleetprof.engine.limits import Limits
from fleetprof.errors import FleetprofError, Problem
from fleetprof.records.frame import Frame, encode_frame
from fleetprof.records.framing import Recording
from fleetprof.server.metrics import Metrics
from fleetprof.store.files import StoreUnavailableError
from fleetprof.store.maintenance import maintained
from fleetprof.store.store import Store
from fleetprof.worker.ingest import ingest
from fleetprof.worker.lane import LaneOptions
from fleetprof.worker.local import LaneLostError, LocalRunner

# Nothing is lost by trying again after these.
UNAVAILABLE = (BrokerUnavailableError, StoreUnavailableError)

Position = dict[str, Any]
OnProblem = Callable[[Problem], None]

log = logging.getLogger(__name__)


class Track(Protocol):
    """Keeps a tailer's place in step with what it has delivered."""

    def position(self) -> Position:
        """All that lies before it has been delivered."""

    def advance(self, frames: Sequence[Frame], position: Position) -> None: ...


class Destination(Protocol):
    """Its methods, and its tracks', raise one of UNAVAILABLE unless they have delivered."""

    # Keeps the state files of two destinations apart, in a folder that the user gave or else in this one.
    name: str
    state_folder: Path

    def check(self) -> None: ...

    def deliver(self, recordings: Sequence[Recording], on_problem: OnProblem) -> None: ...

    def track(self, name: str, state: WatchState, on_problem: OnProblem) -> Track: ...


def _messages(frames: Iterable[Frame]) -> Iterable[Message]:
    return (Message(frame.topic, frame.source.message_key, encode_frame(frame)) for frame in frames)


class ToKafka:
    def __init__(self, settings: KafkaSettings, publisher: Publisher) -> None:
        self.name = settings.topic_prefix
        self.state_folder = state_home() / "watch" / default_folder(settings).name
        self._publisher = publisher
        self._aggregate = settings.aggregate

    def check(self) -> None:
        if not self._publisher.flush():
            raise BrokerUnavailableError(self._publisher.outage)

    def send(self, messages: Iterable[Message]) -> None:
        """Stops at the first failure, since the caller sends them all again."""
        self.check()
        for message in messages:
            self._publisher.send_message(message)
            if self._publisher.outage:
                raise BrokerUnavailableError(self._publisher.outage)
        self.check()

    def deliver(self, recordings: Sequence[Recording], on_problem: OnProblem) -> None:
        readings = (Edge().convert(r.frames()) if self._aggregate else r.frames() for r in recordings)
        self.send(_messages(frame for frames in readings for frame in frames))

    def track(self, name: str, state: WatchState, on_problem: OnProblem) -> Track:
        return _KafkaTrack(self, state)


class _KafkaTrack:
    def __init__(self, kafka: ToKafka, state: WatchState) -> None:
        self._kafka = kafka
        self._state = state

    def position(self) -> Position:
        if waiting := self._state.outbox():
            self._kafka.send(waiting)
            self._state.clear_outbox()
        return self._state.position()

    def advance(self, frames: Sequence[Frame], position: Position) -> None:
        self._state.advance(position, list(_messages(frames)))
        self.position()


class ToStore:
    """Opens the store at the first need, and keeps it maintained until it is closed."""

    def __init__(self, location: str, task_rows: bool = False, metrics: Metrics | None = None) -> None:
        self.name = location if "://" in location else str(Path(location).expanduser().resolve())
        self.state_folder = state_home() / "watch"
        self._location = location
        self._task_rows = task_rows
        self._metrics = metrics
        self._store: Store | None = None
        self._maintenance = ExitStack()

    def opened(self) -> Store:
        if not self._store:
            self._store = Store(self._location, create=True)
            self._maintenance.enter_context(maintained(self._location))
            log.info("the store keeps results for %d days", self._store.table.retention_days)
        return self._store

    def check(self) -> None:
        self.opened()

    def deliver(self, recordings: Sequence[Recording], on_problem: OnProblem) -> None:
        options = LaneOptions(Limits.none(), self._task_rows)
        ingest(recordings, self.opened(), options, on_problem, self._metrics)

    def runner(self, lane: str) -> LocalRunner:
        return LocalRunner(self.opened(), LaneOptions(task_rows=self._task_rows), self._metrics, lane)

    def track(self, name: str, state: WatchState, on_problem: OnProblem) -> Track:
        return _StoreTrack(self, f"tail/{name}", on_problem)

    def close(self) -> None:
        self._maintenance.close()


class _StoreTrack:
    """The position is in the lane's checkpoint, and so is committed together with the rows."""

    def __init__(self, store: ToStore, lane: str, on_problem: OnProblem) -> None:
        self._store = store
        self._lane = lane
        self._on_problem = on_problem
        self._runner: LocalRunner | None = None

    def _claimed(self) -> LocalRunner:
        self._runner = self._runner or self._store.runner(self._lane)
        return self._runner

    def position(self) -> Position:
        return self._claimed().position

    def advance(self, frames: Sequence[Frame], position: Position) -> None:
        # After a failure it is claimed afresh, since only the store knows whether the commit got through.
        runner, self._runner = self._claimed(), None
        runner.send(frames)
        try:
            refused = runner.commit(position)
        except LaneLostError:
            if self._store.opened().owns(self._lane):
                return
            raise FleetprofError("another collector on this host now follows the same folder") from None
        self._runner = runner
        for source, cause in {frame.source: cause for frame, cause in refused}.items():
            self._on_problem(Problem(str(source), cause))
