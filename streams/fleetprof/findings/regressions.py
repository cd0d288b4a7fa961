"""Signatures that have become slower than their own baselines, grouped by when it began."""

import numpy as np

from fleetprof.engine.arrays import Array, Columns
from fleetprof.findings import baselines
from fleetprof.findings.baselines import HISTORY, Verdicts
from fleetprof.findings.book import (
    WINDOWS_TO_OPEN,
    WINDOWS_TO_RESOLVE,
    Book,
    as_change,
    charge,
    list_devices,
    list_signatures,
    withdraw_if_passing,
)
from fleetprof.findings.finding import Finding
from fleetprof.findings.levels import group_medians, row_medians
from fleetprof.findings.roster import Layout
from fleetprof.findings.windows import Rosters, Window

LAYOUT: Layout = baselines.LAYOUT | {
    "regression": np.int64(0),
    # The reference that it moved from, and how far it had moved when that was found.
    "former_level": np.float32(0),
    "found_shift": np.float32(0),
}

# Signatures that began together must lose this share of device time to be worth a finding.
_SMALLEST_LOSS = 0.0003
# One device adds no more than this to the scatter, in levels.
_FARTHEST = 0.3


class Regressions:
    def __init__(self, rosters: Rosters, book: Book) -> None:
        self._series, self._devices, self._book = rosters.series, rosters.devices, book

    def judge(self, window: Window, cells: Columns, handicap: Array) -> None:
        """A slow device's cells have a `handicap`. They have no vote, but count in a finding's reach."""
        everywhere, cells = cells.adding(level=cells["level"] - handicap), cells.where(handicap == 0)
        series, flags = self._series, self._series["regression"]
        if len(cells):
            seen = _fleet_levels(window, cells)
            numbers, release = seen["number"], int(np.unique(window.present["release"]).sum())
            series.attend(numbers, window.tick, window.start_ns)
            verdicts = baselines.observe(series, seen, window.start_ns, release, flags[numbers] > 0)
            if len(new := np.flatnonzero(verdicts.slower & (flags[numbers] == 0))):
                self._open(window, cells, numbers, verdicts, new)
            self._resolve(window, numbers, verdicts.tolerance)
            for _, finding, members in self._book.followed(flags):
                self._describe(finding, members, window, everywhere)
        if flags.any():
            self._book.release(flags, np.flatnonzero(series.gone(window.tick)), window)

    def accept(self, number: int) -> None:
        members = np.flatnonzero(self._series["regression"] == number)
        baselines.take_as_usual(self._series, members)
        self._series["regression"][members] = 0

    def _open(self, window: Window, cells: Columns, numbers: Array, verdicts: Verdicts, new: Array) -> None:
        series, flags = self._series, self._series["regression"]
        new = new[
            self._shown_by_veterans(window, cells, numbers[new], verdicts.reference[new], verdicts.shift[new])
        ]
        numbers, reference, shift = numbers[new], verdicts.reference[new], verdicts.shift[new]
        moves, times, rows = (
            series["levels"][numbers] - reference[:, None],
            series["times_ns"][numbers],
            np.arange(len(new)),
        )
        # The onset is where the windows since, taken together, lie furthest above half the shift.
        gains = np.nan_to_num(moves.clip(0, shift[:, None]) - shift[:, None] / 2, nan=-1)[:, ::-1].cumsum(1)
        first = HISTORY - 1 - gains.argmax(1)
        onset_ns, before_ns = times[rows, first], times[rows, (first - 1).clip(0)]
        just_before = moves[rows[:, None], (first[:, None] - np.arange(1, 4)).clip(0)]
        gradual = row_medians(just_before) > shift / 4
        loss = series["share"][numbers] * -np.expm1(-shift)
        waiting = np.ones(len(new), bool)
        while waiting.any():
            lead = int(np.where(waiting, loss, -1).argmax())
            together = waiting & np.where(
                gradual[lead], gradual, (before_ns <= onset_ns[lead]) & (onset_ns >= before_ns[lead])
            )
            together[lead] = True
            waiting &= ~together
            number = self._drifting() if gradual[lead] else 0
            number = number or self._book.joinable(flags, before_ns[lead], onset_ns[lead])
            if not number:
                if loss[together].sum() < _SMALLEST_LOSS:
                    continue
                name = series.name(numbers[lead])
                subject = {key: name[key] for key in ("op_type", "input_shapes")}
                number = self._book.open("regression", onset_ns[lead], window, **subject)
                earlier = times[lead, : max(first[lead], 1)]
                self._book.entries[number].evidence = {
                    "baseline_ns": round(float(np.exp(reference[lead]))),
                    "threshold": as_change(verdicts.threshold[new[lead]]),
                    "gradual": bool(gradual[lead]),
                    "new_release": bool(verdicts.new_release[new[lead]]),
                    "compared_with_ns": [int(time) for time in earlier[-WINDOWS_TO_OPEN - 1 :] if time],
                }
            joining = numbers[together]
            flags[joining] = number
            series["former_level"][joining], series["found_shift"][joining] = (
                reference[together],
                shift[together],
            )
            baselines.stop_learning(series, joining)

    def _drifting(self) -> int:
        """Signatures that drift cross their thresholds at different times."""
        followed = self._book.followed(self._series["regression"])
        return next((number for number, finding, _ in followed if finding.evidence["gradual"]), 0)

    def _shown_by_veterans(
        self, window: Window, cells: Columns, numbers: Array, reference: Array, shift: Array
    ) -> Array:
        """Slower devices that join are no regression: some of those there all along must show it."""
        cells = cells.where(np.isin(cells["series"], numbers))
        row = np.searchsorted(numbers, cells["series"])
        since_ns = self._devices["first_ns"][window.present["device"][cells["place"]]]
        veteran = since_ns <= self._series["first_ns"][cells["series"]]
        moved = cells["level"] - reference[row] > shift[row] / 2
        veterans, shown = (np.bincount(row, which, len(numbers)) for which in (veteran, veteran & moved))
        same_release = self._series["baseline_release"][numbers] == self._series["release"][numbers]
        return ~same_release | (4 * shown >= veterans)  # type: ignore[no-any-return]

    def _resolve(self, window: Window, numbers: Array, tolerance: Array) -> None:
        series = self._series
        if not (flagged := series["regression"][numbers] > 0).any():
            return
        numbers = numbers[flagged]
        left = series["levels"][numbers, -WINDOWS_TO_RESOLVE:].max(1) - series["former_level"][numbers]
        over = numbers[left < np.minimum(series["found_shift"][numbers] / 2, tolerance[flagged])]
        baselines.relearn_run(series, over, WINDOWS_TO_RESOLVE)
        withdraw_if_passing(self._book.release(series["regression"], over, window))

    def _describe(self, finding: Finding, members: Array, window: Window, cells: Columns) -> None:
        series = self._series
        cells = cells.where(np.isin(cells["series"], members))
        row, place, total = np.searchsorted(members, cells["series"]), cells["place"], cells["total"]
        former, found = series["former_level"][cells["series"]], series["found_shift"][cells["series"]]
        lost = total * -np.expm1(former - cells["level"])
        devices = len(window.present)
        lost_by_device = np.bincount(place, lost, devices)
        affected = lost_by_device > np.bincount(place, total * -np.expm1(-found / 2), devices)
        # While it recovers, the finding goes on saying what it was.
        if finding.signatures and 4 * affected.sum() < min(finding.device_count, devices):
            return
        charge(finding, lost.sum(), window, WINDOWS_TO_OPEN)
        worst_first = np.argsort(-lost_by_device, kind="stable")
        compared = int(np.count_nonzero(np.bincount(place)))
        list_devices(
            finding, self._devices, window.present["device"][worst_first[affected[worst_first]]], compared
        )
        shifts = row_medians(series["levels"][members, -WINDOWS_TO_OPEN:]) - series["former_level"][members]
        if finding.device_count < compared:
            counted = affected[place]
            level, _ = group_medians(row[counted], cells["level"][counted], len(members))
            shifts = np.where(level == level, level - series["former_level"][members], shifts)
        list_signatures(finding, series, members, shifts, series["share"][members] * -np.expm1(-shifts))
        subject = (finding.op_type, finding.input_shapes)
        changes = [s["change"] for s in finding.signatures if (s["op_type"], s["input_shapes"]) == subject]
        finding.change = changes[0] if changes else finding.change


def _fleet_levels(window: Window, cells: Columns) -> Columns:
    """Each series' median over devices. Where releases run side by side, that of the slowest release."""
    numbers, row = np.unique(cells["series"], return_inverse=True)
    cohort = window.present["cohort"]
    cohorts = int(cohort.max()) + 1
    group = row * cohorts + cohort[cells["place"]]
    level, sizes = (
        each.reshape(-1, cohorts) for each in group_medians(group, cells["level"], len(numbers) * cohorts)
    )
    slowest = np.arange(len(numbers)), np.where(sizes > 0, level, -1).argmax(1)
    devices, total = sizes.sum(1), np.bincount(row, cells["total"])
    error = (
        np.bincount(row, cells["error"])
        / devices
        * np.where(sizes[slowest] > 2, 1.2, 1)
        / np.sqrt(sizes[slowest])
    )
    width = (
        group_medians(row, cells["width"], len(numbers))[0]
        if cells["width"].any()
        else np.zeros(len(numbers))
    )
    # From the mean absolute deviation, less what sampling explains.
    apart = np.bincount(row, np.abs(cells["level"] - level.ravel()[group]).clip(max=_FARTHEST))
    scatter = (1.25 * apart / (devices - 1).clip(1)) ** 2 - np.bincount(row, cells["error"] ** 2) / devices
    return Columns(
        devices=sizes[slowest],
        scatter=scatter.clip(0),
        number=numbers,
        level=level[slowest],
        error=error,
        width=width,
        share=total / max(total.sum(), 1),
        turnover=np.bincount(row, window.present["restarted"][cells["place"]]) / devices,
    )
