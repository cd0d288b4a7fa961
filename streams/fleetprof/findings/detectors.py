"""Runs the detectors over a store, in event time. `findings` and `serve` differ only in when they call it."""

from collections.abc import Callable
from copy import deepcopy

import polars as pl

from fleetprof.findings.acceptance import Acceptances
from fleetprof.findings.evidence import attach_evidence
from fleetprof.findings.finding import Finding
from fleetprof.findings.intake import Intake
from fleetprof.findings.summaries import summary
from fleetprof.findings.watch import Watch
from fleetprof.store.checkpoint import Checkpoint
from fleetprof.store.files import StoreUnavailableError
from fleetprof.store.store import Store

# The store lane in which a server keeps the detectors' checkpoint.
LANE = "findings/detectors"

# Raise it when the state changes its meaning or layout. Other versions' histories are judged anew.
_STATE_VERSION = 1
_STOPPED_NS = 24 * 3600 * 10**9
_MOST_FORMER = 1000


class Detectors:
    def __init__(self, store: Store, workload: str | None = None) -> None:
        """With `workload`, the others are not read."""
        self._store = store
        self._intake, self._acceptances = Intake(store.table, workload), Acceptances(store)
        self._watches: dict[str, Watch] = {}
        # Findings from before their workload was judged anew, or left the store.
        self._former: list[Finding] = []

    def advance(
        self, now_ns: int | None, on_progress: Callable[[float, float], None] = lambda done, total: None
    ) -> None:
        """Judges the windows that have settled since the last call. None says that the history is complete.

        After StoreUnavailableError, the next call goes on where this one stopped.
        """
        try:
            self._advance(now_ns, on_progress)
        except (OSError, pl.exceptions.ComputeError) as error:
            raise StoreUnavailableError(f"store {self._store.table.location}: {error!s:.300}") from error

    def _advance(self, now_ns: int | None, on_progress: Callable[[float, float], None]) -> None:
        intake, accepted = self._intake, self._acceptances.current()
        overtaken, heard = intake.refresh(now_ns)
        for workload in [*overtaken, *self._watches.keys() - intake.progress.keys()]:
            if watch := self._watches.pop(workload, None):
                self._former += watch.book.entries.values()
        if overtaken:
            intake.start_over(overtaken)
        for watch in self._watches.values() if len(heard) else ():
            watch.hear(heard.to_numpy())
        batches = list(intake.batches(now_ns))
        for number, batch in enumerate(batches):
            self._judge(batch, accepted)
            on_progress(number + 1, len(batches))
        intake.shrink()
        for workload, watch in self._watches.items():
            progress = intake.progress[workload]
            # One that was accepted from a later window than ours must not stay open until we get there.
            watch.accept(accepted)
            if now_ns and progress.rows_came_at and now_ns - progress.rows_came_at > _STOPPED_NS:
                watch.give_up("the workload has sent nothing for a day")
        self._keep_ids()
        for finding in self._current():
            attach_evidence(self._store, finding)

    def _judge(self, batch: pl.DataFrame, accepted: list[Finding]) -> None:
        found = self._intake.read(batch)
        for workload in found.keys() - self._watches.keys():
            self._watches[workload] = Watch(workload)
        sources = [rows["op"]["source"].unique() for rows in found.values()]
        sources += [pl.Series("source", self._watches[workload].sources) for workload in found]
        sessions = self._intake.sessions(pl.concat(sources).unique())
        for workload, rows in found.items():
            self._watches[workload].judge(
                rows, sessions, [each for each in accepted if each.workload == workload]
            )
            self._intake.done(workload, batch)

    def _current(self) -> list[Finding]:
        return [finding for watch in self._watches.values() for finding in watch.book.entries.values()]

    def _keep_ids(self) -> None:
        """What is found again keeps its id, so it does not fire again. What is not is withdrawn."""
        former, self._former = self._former[-_MOST_FORMER:], []
        current = self._current()
        unclaimed = {finding.id for finding in current} - {finding.id for finding in former}
        ids = {finding.id for finding in current}
        for old in former:
            if old.id in ids:
                continue
            if twin := next((new for new in current if new.id in unclaimed and new.is_same_as(old)), None):
                twin.id = old.id
                continue
            if old.state == "open":
                stored = old.workload in self._watches
                old.close(
                    old.updated_ns, withdrawn="rows that came later do not bear it out" if stored else None
                )
            self._former.append(old)

    def findings(self) -> list[Finding]:
        """Copies, with the most device time lost first."""
        found = deepcopy([*self._current(), *self._former])
        for finding in found:
            finding.summary = summary(finding)
        return sorted(found, key=lambda finding: (-finding.lost_ns, finding.onset_ns, finding.id))

    def save(self) -> Checkpoint:
        progress, index = self._intake.save()
        watches, tables = {}, {"index": index}
        for workload, watch in self._watches.items():
            watches[workload], own = watch.save()
            tables |= {f"{name}/{workload}": table for name, table in own.items()}
        former = [finding.to_json() for finding in self._former]
        facts = {"version": _STATE_VERSION, "progress": progress, "watches": watches, "former": former}
        return Checkpoint({"detectors": facts}, tables)

    def restore(self, checkpoint: Checkpoint) -> None:
        """Ignores whatever else the checkpoint holds."""
        facts = deepcopy(checkpoint.facts["detectors"])
        self._former = [Finding(**values) for values in facts["former"]]
        self._watches = {}
        if facts["version"] != _STATE_VERSION:
            self._former += [
                Finding(**v) for watch in facts["watches"].values() for _, v in watch["findings"]
            ]
            return
        self._intake.restore(facts["progress"], checkpoint.tables["index"])
        tables: dict[str, dict[str, pl.DataFrame]] = {workload: {} for workload in facts["watches"]}
        for name, table in checkpoint.tables.items():
            part, _, workload = name.partition("/")
            if workload in tables and "/" in name:
                tables[workload][part] = table
        for workload, own in facts["watches"].items():
            self._watches[workload] = Watch(workload)
            self._watches[workload].restore(own, tables[workload])


def served_findings(store: Store) -> list[Finding]:
    """As a server last saved them."""
    checkpoint = Checkpoint.decode(store.read_checkpoint(LANE)[1], f"of {LANE}")
    detectors = Detectors(store)
    if "detectors" in checkpoint.facts:
        detectors.restore(checkpoint)
    return detectors.findings()
