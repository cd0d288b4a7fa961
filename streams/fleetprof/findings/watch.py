"""All detectors for one workload, and all that they remember."""

from typing import Any

import numpy as np
import polars as pl

from fleetprof.engine.arrays import Array, Columns
from fleetprof.findings import fallbacks, leaks, regressions, silence, stragglers
from fleetprof.findings.book import Book
from fleetprof.findings.finding import Finding
from fleetprof.findings.roster import Layout, Roster
from fleetprof.findings.windows import Rosters, Window, windows
from fleetprof.records.session import Session

# Unrelated jobs share this name, so only their memory is watched.
UNASSIGNED = Session.workload

MOST_SERIES, MOST_DEVICES = 50_000, 100_000

_DEVICE = {"host": pl.String, "device": pl.Int32}
_OP = dict.fromkeys(("chip", "op_type", "input_shapes"), pl.String)
# Each device's latest session, when it was first seen and in how many windows.
_SESSION: Layout = dict.fromkeys(("source", "session_ns", "session_windows"), np.int64(0))


class Watch:
    def __init__(self, workload: str) -> None:
        self.book = book = Book(workload)
        self._rosters = rosters = Rosters(
            devices=Roster(_DEVICE, MOST_DEVICES, _SESSION | stragglers.LAYOUT | silence.LAYOUT),
            series=Roster(_OP | {"input_dtypes": pl.String}, MOST_SERIES, regressions.LAYOUT),
            ops=Roster(_OP, MOST_SERIES, fallbacks.LAYOUT),
            gauges=Roster(
                _DEVICE | {"component": pl.String, "measure": pl.String}, MOST_DEVICES, leaks.LAYOUT
            ),
        )
        self._fallbacks = fallbacks.Fallbacks(rosters, book)
        self._stragglers = stragglers.Stragglers(rosters, book)
        self._regressions = regressions.Regressions(rosters, book)
        self._silence = silence.Silence(rosters, book)
        self._leaks = leaks.Leaks(rosters, book, related=workload != UNASSIGNED)
        self._ticks = {"kernels": 0, "memory": 0}
        self._end_ns = 0

    @property
    def sources(self) -> Array:
        return self._rosters.devices["source"]

    def judge(self, rows: dict[str, pl.DataFrame], sessions: pl.DataFrame, accepted: list[Finding]) -> None:
        """Takes whole windows, later than all before. `sessions` covers their sources and `self.sources`."""
        ended = sessions.filter(pl.col("state") == "ended")["source"].to_numpy()
        for number, window in enumerate(windows(rows, sessions, self._rosters)):
            if number == 0:
                self._rosters.devices["ended"][:] = np.isin(self.sources, ended)
            if len(window.present):
                self._ticks["kernels"] = window.tick = self._ticks["kernels"] + 1
                self._judge_kernels(window, ended)
            if len(window.memory):
                self._ticks["memory"] = window.tick = self._ticks["memory"] + 1
                self._leaks.judge(window)
            self._end_ns = window.end_ns
            self.accept([each for each in accepted if each.updated_ns <= window.end_ns])
        self._prune()

    def _judge_kernels(self, window: Window, ended: Array) -> None:
        devices, present = self._rosters.devices, window.present
        numbers = present["device"]
        restarted = devices["source"][numbers] != present["source"]
        if restarted.any():
            new = numbers[restarted]
            devices["source"][new], devices["session_ns"][new] = present["source"][restarted], window.start_ns
            devices["session_windows"][new], devices["ended"][new] = 0, np.isin(devices["source"][new], ended)
        devices["session_windows"][numbers] += 1
        devices.attend(numbers, window.tick, window.start_ns)
        window.present = present.adding(restarted=restarted, cohort=_cohorts(present["release"]))

        cells = window.cells.where(~self._fallbacks.judge(window))
        self._regressions.judge(window, cells, self._stragglers.judge(window, cells)[cells["place"]])
        self._stragglers.withdraw_forerunners(window)
        self._silence.judge(window)

    def hear(self, sources: Array) -> None:
        """Notes sources whose rows came too late to be judged."""
        self._rosters.devices["heard_tick"][np.isin(self.sources, sources)] = self._ticks["kernels"]

    def accept(self, accepted: list[Finding]) -> None:
        """A regression's level becomes the baseline. Any other finding stays quiet while it lasts."""
        for number, finding in self.book.entries.items() if accepted else ():
            if finding.state == "open" and any(finding.is_same_as(each) for each in accepted):
                finding.close(self._end_ns, "accepted")
                self._regressions.accept(number)

    def give_up(self, why: str) -> None:
        """Resolves all that is open. What still holds when windows come again is found anew."""
        for finding in self.book.entries.values():
            if finding.state == "open":
                finding.close(self._end_ns)
                finding.evidence["resolved_because"] = why
        for flags in self._flags():
            flags[np.isin(flags, [n for n, f in self.book.entries.items() if f.state == "resolved"])] = 0

    def _flags(self) -> list[Array]:
        rosters = self._rosters
        of_devices = [rosters.devices[name] for name in ("slow_device", "slow_host", "silent")]
        return [rosters.series["regression"], rosters.ops["fallback"], rosters.gauges["leak"], *of_devices]

    def _prune(self) -> None:
        self.book.prune()
        if [roster for roster in vars(self._rosters).values() if roster.prune()]:
            self._stragglers.forget_earlier()
            followed = set(np.unique(np.concatenate(self._flags())).tolist())
            for number, finding in self.book.entries.items():
                if finding.state == "open" and number not in followed:
                    finding.close(self._end_ns)

    def save(self) -> tuple[dict[str, Any], dict[str, pl.DataFrame]]:
        facts = {
            "ticks": dict(self._ticks),
            "end_ns": self._end_ns,
            "last_number": self.book.last_number,
            "findings": [[number, finding.to_json()] for number, finding in self.book.entries.items()],
        }
        tables = {name: roster.save() for name, roster in vars(self._rosters).items() if len(roster)}
        earlier = self._stragglers.earlier
        return facts, tables | ({"earlier": earlier.to_frame()} if len(earlier) else {})

    def restore(self, facts: dict[str, Any], tables: dict[str, pl.DataFrame]) -> None:
        self._ticks, self._end_ns, self.book.last_number = (
            dict(facts["ticks"]),
            facts["end_ns"],
            facts["last_number"],
        )
        self.book.entries = {number: Finding(**values) for number, values in facts["findings"]}
        for name, table in tables.items():
            if name == "earlier":
                self._stragglers.earlier = Columns.from_frame(table)
            else:
                getattr(self._rosters, name).restore(table)


def _cohorts(releases: Array) -> Array:
    """Numbers the releases that run side by side. A device alone on its release goes with the most common."""
    if (releases == releases[0]).all():
        return np.zeros(len(releases), "i8")
    _, cohort, sizes = np.unique(releases, return_inverse=True, return_counts=True)
    return np.unique(np.where(sizes[cohort] > 1, cohort, sizes.argmax()), return_inverse=True)[1]
