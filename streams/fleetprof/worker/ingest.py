"""Takes finished recordings into a store without a broker, each one whole or not at all."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from fleetprof.engine.sessions import StoredSession
from fleetprof.errors import Problem
from fleetprof.records.framing import Recording
from fleetprof.server.metrics import Metrics
from fleetprof.sources.msmonitor import UNSTOPPED
from fleetprof.store.memory import MemoryStore
from fleetprof.store.store import Store
from fleetprof.worker.lane import LaneOptions
from fleetprof.worker.local import LocalRunner

_RECORDS_A_GROUP = 200_000


@dataclass
class Ingested:
    sessions: int = 0
    records: int = 0
    skipped: int = 0


def ingest(
    recordings: Iterable[Recording],
    store: Store | MemoryStore,
    options: LaneOptions,
    on_problem: Callable[[Problem], None],
    metrics: Metrics | None = None,
) -> Ingested:
    runner, done = LocalRunner(store, options, metrics), Ingested()
    group: list[Recording] = []
    uncommitted: dict[int, StoredSession] = {}

    def send() -> None:
        """Small recordings go in groups, as each question to the store has a fixed cost."""
        known = store.sessions({recording.source for recording in group})
        for recording in group:
            if earlier := known.get(recording.source.id) or uncommitted.get(recording.source.id):
                on_problem(_why_skipped(recording, earlier))
                done.skipped += 1
            else:
                runner.send(recording.frames(for_wire=False))
                uncommitted[recording.source.id] = StoredSession(recording.reading, ended=True)
                done.sessions, done.records = done.sessions + 1, done.records + len(recording)
        group.clear()

    def commit() -> None:
        for frame, cause in runner.commit():
            on_problem(Problem(str(frame.source), cause))
        uncommitted.clear()

    grouped = 0
    for recording in recordings:
        group.append(recording)
        grouped += len(recording) + 200
        if grouped >= _RECORDS_A_GROUP:
            send()
            grouped = 0
            if runner.is_due():
                commit()
    send()
    commit()
    return done


def _why_skipped(recording: Recording, earlier: StoredSession) -> Problem:
    place = str(recording.source)
    if not earlier.ended:
        return Problem(place, "it is unfinished in the store: Kafka or --watch began it, and must finish it")
    if earlier.reading != recording.reading and (earlier.reading or "").startswith(UNSTOPPED):
        return Problem(place, "it was stored and ended while it was still going on, so the rest is skipped")
    if earlier.reading != recording.reading and recording.format.startswith("jsonl"):
        return Problem(
            place, "other records have already ended this session, so these are skipped: give them their own"
        )
    return Problem(place, "it has been read before, and counts once", rejected=False)
