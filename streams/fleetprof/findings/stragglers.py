"""Devices that are slower than their peers on the same signatures, or that their hosts keep waiting.

Only kernels are compared, so a rank that waits in collectives is never blamed for it.
"""

import math

import numpy as np

from fleetprof.engine.arrays import Array, Columns
from fleetprof.findings.book import (
    LARGEST_SKEW_NS,
    TOGETHER_NS,
    WINDOWS_TO_OPEN,
    WINDOWS_TO_RESOLVE,
    Book,
    as_change,
    charge,
    common_subject,
    list_devices,
    list_signatures,
    withdraw_if_passing,
)
from fleetprof.findings.finding import Finding
from fleetprof.findings.levels import group_medians, row_medians
from fleetprof.findings.roster import Layout, latest
from fleetprof.findings.windows import Rosters, Window

CAUSES = ("device", "host")
LAYOUT: Layout = {
    **{f"{cause}_excess": latest(WINDOWS_TO_OPEN) for cause in CAUSES},
    **{f"{cause}_times_ns": np.zeros(WINDOWS_TO_OPEN, "i8") for cause in CAUSES},
    **{f"slow_{cause}": np.int64(0) for cause in CAUSES},
}

_SMALLEST_EXCESS, _SMALLEST_IDLE_EXCESS = 0.05, 0.08
# A device is judged only if peers run the signatures that take this share of its time.
_LEAST_SHARED = 0.5
# One signature cannot count for more than this, in levels.
_LARGEST_DEVIATION = 0.7
# A signature on which healthy devices differ by this much has half a say.
_USUAL_SCATTER = 0.03
# Devices in lockstep make the same number of calls, to within this in levels.
_LOCKSTEP = 0.1
# Where few devices are sampled at a time, those of this many earlier windows are peers too.
_FEW_DEVICES, _EARLIER_WINDOWS = 4, 16
_NO_PEERS = Columns.empty(device="i8", series="i8", level="f8", release="i8", tick="i8")


class Stragglers:
    def __init__(self, rosters: Rosters, book: Book) -> None:
        self._devices, self._series, self._book = rosters.devices, rosters.series, book
        self.earlier = _NO_PEERS

    def forget_earlier(self) -> None:
        self.earlier = _NO_PEERS

    def judge(self, window: Window, cells: Columns) -> Array:
        """By how much each device present is slow, or looks it. It is 0 for the others."""
        devices, place = window.present["device"], cells["place"]
        peer_level, compared = self._peer_levels(window, cells)
        deviation = np.where(compared, cells["level"] - peer_level, 0).clip(
            -_LARGEST_DEVIATION, _LARGEST_DEVIATION
        )
        usual = cells["total"] * np.exp(-deviation) * compared
        time, shared, usual_time = (
            np.bincount(place, each, len(devices))
            for each in (cells["total"], cells["total"] * compared, usual)
        )
        judged = (shared >= _LEAST_SHARED * time) & (usual_time > 0)
        weight = usual / (1 + self._series["scatter"][cells["series"]] / _USUAL_SCATTER**2)
        weights = np.bincount(place, weight, len(devices)).clip(1)
        excess = np.bincount(place, weight * deviation, len(devices)) / weights
        error = np.sqrt(np.bincount(place, (weight * cells["error"]) ** 2, len(devices))) / weights
        threshold = np.maximum(_threshold(excess[judged], _SMALLEST_EXCESS), 3 * error)
        for finding, places in self._track("device", window, judged, excess, threshold):
            charge(finding, (shared - usual_time)[places].sum(), window, WINDOWS_TO_OPEN)
            own = np.isin(place, places) & (deviation > threshold[place] / 2)
            numbers, row = np.unique(cells["series"][own], return_inverse=True)
            lost = np.bincount(row, (cells["total"] - usual)[own])
            list_signatures(
                finding, self._series, numbers, np.bincount(row, deviation[own]) / np.bincount(row), lost
            )

        slow = (judged & (excess > threshold)) | (self._devices["slow_device"][devices] > 0)
        idle, in_step = _idle_excess(window, cells, time)
        idle[slow] = 0
        limit = np.full(len(devices), _threshold(idle[in_step], _SMALLEST_IDLE_EXCESS))
        for finding, places in self._track("host", window, in_step, idle, limit):
            charge(
                finding, (np.expm1(idle) * window.present["span_ns"])[places].sum(), window, WINDOWS_TO_OPEN
            )
        return np.where(slow, excess.clip(0), 0)

    def _peer_levels(self, window: Window, cells: Columns) -> tuple[Array, Array]:
        """For each cell, its series' median in its release, and whether another device has a say in it."""
        cohort = window.present["cohort"]
        cohorts = int(cohort.max()) + 1
        group, level = cells["series"] * cohorts + cohort[cells["place"]], cells["level"]
        earlier = self._sampled_peers(window, cells)
        groups, levels = np.append(group, earlier["series"] * cohorts), np.append(level, earlier["level"])
        middle, sizes = group_medians(groups, levels, len(self._series) * cohorts)
        # Of two, the median lies halfway to the only peer.
        return np.where(sizes[group] == 2, 2 * middle[group] - level, middle[group]), sizes[group] > 1

    def _sampled_peers(self, window: Window, cells: Columns) -> Columns:
        present = window.present
        if len(present) >= _FEW_DEVICES or (self._devices["session_windows"][present["device"]] > 2).any():
            self.earlier = _NO_PEERS
            return _NO_PEERS
        earlier = self.earlier
        earlier = earlier.where(
            ~np.isin(earlier["device"], present["device"])
            & (earlier["tick"] >= window.tick - _EARLIER_WINDOWS)
        )
        own = present.take(cells["place"])
        now = own.adding(series=cells["series"], level=cells["level"], tick=np.full(len(cells), window.tick))
        self.earlier = Columns.concat([_NO_PEERS, earlier, now])
        return earlier.where(earlier["release"] == present["release"][0])

    def _track(
        self, cause: str, window: Window, judged: Array, excess: Array, threshold: Array
    ) -> list[tuple[Finding, Array]]:
        """Opens and resolves. Gives the findings that this window shows, each with its devices' places."""
        roster, flags, present = self._devices, self._devices[f"slow_{cause}"], window.present["device"]
        numbers, limit = present[judged], threshold[judged]
        recent = roster.push(f"{cause}_excess", numbers, excess[judged])
        times = roster.push(f"{cause}_times_ns", numbers, window.start_ns)
        held = recent.min(1) > 0.6 * limit
        if held.any():
            middle = row_medians(recent)
            fading = recent[:, 0] - recent[:, -1] > np.maximum(middle / 3, limit)
            new = held & (middle > limit) & ~fading & (flags[numbers] == 0)
            self._open(cause, window, numbers[new], times[new, 0])
        if not flags.any():
            return []
        recovered = numbers[recent[:, -WINDOWS_TO_RESOLVE:].max(1) < limit / 2]
        withdraw_if_passing(self._book.release(flags, recovered, window))
        self._book.release(flags, np.flatnonzero(roster.gone(window.tick)), window)
        shown = []
        for number, finding, members in self._book.followed(flags):
            places = np.flatnonzero((flags[present] == number) & judged & (excess > threshold / 2))
            if len(places):
                shifts = row_medians(roster[f"{cause}_excess"][members])
                list_devices(
                    finding,
                    roster,
                    members[np.argsort(-shifts)],
                    max(len(present), len(np.unique(self.earlier["device"]))),
                )
                finding.change = as_change(shifts.mean())
                shown.append((finding, places))
        return shown

    def _open(self, cause: str, window: Window, numbers: Array, onsets_ns: Array) -> None:
        """One finding a device, unless a host starves several, or all of a host's have slowed together."""
        if not len(numbers):
            return
        flags, hosts = self._devices[f"slow_{cause}"], self._devices.names["host"].rank("dense").to_numpy()
        on_host = np.bincount(hosts[window.present["device"]])
        for host in np.unique(hosts[numbers]):
            mine = hosts[numbers] == host
            members, onset_ns = numbers[mine], int(onsets_ns[mine].min())
            whole = cause == "host" or len(members) == on_host[host]
            for group in [members] if whole else members[:, None]:
                number = self._book.joinable(flags * (hosts == host), onset_ns, onset_ns) if whole else 0
                subject = common_subject(self._devices, group)
                flags[group] = number or self._book.open(
                    "straggler", onset_ns, window, evidence={"cause": cause}, **subject
                )

    def withdraw_forerunners(self, window: Window) -> None:
        """A device whose clock is behind, or that was upgraded first, meets a regression before its peers."""
        entries = self._book.entries.values()
        for finding in entries:
            if finding.kind == "straggler" and (finding.resolved_ns or 0) >= window.end_ns - TOGETHER_NS:
                onsets_ns = [each.onset_ns for each in entries if each.kind == "regression"]
                last_ns = min(finding.updated_ns + TOGETHER_NS, finding.onset_ns + LARGEST_SKEW_NS)
                if finding.state == "resolved" and any(finding.onset_ns <= t <= last_ns for t in onsets_ns):
                    finding.evidence["withdrawn"] = "its peers then slowed down too, which is a regression"


def _threshold(excess: Array, smallest: float) -> float:
    """From how much the devices differ anyway. Among more of them, the slowest is further out by chance."""
    if len(excess) < 5:
        return 1.2 * smallest
    spread = 1.48 * float(np.sort(np.abs(excess))[(len(excess) - 1) // 2])
    return max(smallest, (math.sqrt(2 * math.log(len(excess))) + 2) * spread)


def _idle_excess(window: Window, cells: Columns, kernel_ns: Array) -> tuple[Array, Array]:
    """How much more of its time each device idles than peers that do the very same work, and which have any.

    One that idles while they still run kernels is waiting for them, so only idle time beyond that counts.
    """
    place, span = cells["place"], window.present["span_ns"].clip(1)
    idle = span - window.present["busy_ns"]
    known = idle == idle
    # Devices that run the same set of series, as those of one pipeline stage do, get the same sum.
    stage = np.unique(np.bincount(place, np.sqrt(cells["series"] + 2.0), len(span)), return_inverse=True)[1]
    calls = np.bincount(place, cells["count"], len(span)).clip(1)

    def above_peers(values: Array) -> Array:
        return values - group_medians(stage[known], values[known], len(span), lower=True)[0][stage]

    def beyond_peers(idle: Array, scale: Array | int) -> Array:
        shares = (above_peers((each / scale).clip(0, 60)) for each in (idle, idle + kernel_ns))
        return np.minimum(*shares)

    # Bursts of work that straddle the window's edges, as under a skewed clock, only seem to fill it.
    length = window.end_ns - window.start_ns
    excess = np.where(
        span > 0.9 * length,
        beyond_peers(length - window.present["busy_ns"], length),
        beyond_peers(idle, np.bincount(stage, span)[stage] / np.bincount(stage)[stage]),
    )
    in_step = known & (np.abs(above_peers(np.log(calls))) < _LOCKSTEP) & (np.bincount(stage)[stage] > 1)
    return np.log1p(np.where(in_step, excess, 0).clip(-0.5)), in_step
