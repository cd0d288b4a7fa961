"""Ranks whose sessions have not ended, and that run nothing while their peers do."""

import numpy as np

from fleetprof.findings.book import LARGEST_SKEW_NS, Book, charge, common_subject, list_devices
from fleetprof.findings.roster import Layout
from fleetprof.findings.windows import Rosters, Window

# `heard_tick` is when rows last came from it, even if too late to be judged.
LAYOUT: Layout = {"silent": np.int64(0), "heard_tick": np.int64(0), "ended": np.False_}

_WINDOWS_SILENT, _WINDOWS_BEFORE = 3, 3


class Silence:
    def __init__(self, rosters: Rosters, book: Book) -> None:
        self._devices, self._book = rosters.devices, book

    def judge(self, window: Window) -> None:
        devices, flags, present = self._devices, self._devices["silent"], window.present["device"]
        away = window.tick - np.maximum(devices["tick"], devices["heard_tick"])
        missing = (
            ~devices["ended"] & (devices["session_windows"] >= _WINDOWS_BEFORE) & (away >= _WINDOWS_SILENT)
        )
        if not missing.any() and not flags.any():
            return
        # Its peers are the sessions that ran beside it and still run. With none, the job has moved on.
        began_ns = np.sort(devices["session_ns"][present])
        peers = np.searchsorted(began_ns, devices["last_ns"], "right")
        # A session that seems to have begun before theirs may have a clock that is behind by as much.
        skew_ns = (began_ns[(peers - 1).clip(0) // 2] - devices["session_ns"]).clip(0, LARGEST_SKEW_NS)
        overdue = window.start_ns - devices["last_ns"] > skew_ns + (window.end_ns - window.start_ns)
        missing &= (peers > 0) & overdue & (away >= _WINDOWS_SILENT * devices["pace"])
        self._book.release(flags, np.flatnonzero(~missing), window)
        if len(new := np.flatnonzero(missing & (flags == 0))):
            onset_ns = int(devices["last_ns"][new].min()) + window.end_ns - window.start_ns
            flags[new] = self._book.joinable(flags, onset_ns, onset_ns) or self._book.open(
                "silent", onset_ns, window, **common_subject(devices, new)
            )
        for _, finding, members in self._book.followed(flags):
            charge(finding, len(members) * window.span_ns, window, _WINDOWS_SILENT)
            list_devices(finding, devices, members, len(members) + len(present))
