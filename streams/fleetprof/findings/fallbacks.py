"""Ops that ran on the AI cores and now run on the AI CPU."""

import numpy as np

from fleetprof.engine.arrays import Array
from fleetprof.findings.book import WINDOWS_TO_RESOLVE, Book, as_change, charge, list_devices, list_signatures
from fleetprof.findings.roster import Layout
from fleetprof.findings.windows import Rosters, Window

LAYOUT: Layout = {
    "fallback": np.int64(0),
    # Windows in a row with no call on the AI CPU, and with some.
    "off_cpu_for": np.int64(0),
    "on_cpu_for": np.int64(0),
    "on_cpu_since_ns": np.int64(0),
    "last_on_core_ns": np.int64(0),
    # NaN for an op that has used the AI CPU from the start.
    "core_level": np.float32(np.nan),
}

_WINDOWS_ON_CORE, _WINDOWS_ON_CPU = 3, 2


class Fallbacks:
    def __init__(self, rosters: Rosters, book: Book) -> None:
        self._ops, self._devices, self._book = rosters.ops, rosters.devices, book

    def judge(self, window: Window) -> Array:
        """Which cells have fallen back."""
        ops, cells, flags = self._ops, window.cells, self._ops["fallback"]
        numbers, row = np.unique(cells["op"], return_inverse=True)
        on_cpu = 2 * cells["on_cpu"] > cells["count"]
        fallen = np.bincount(row, on_cpu) > 0
        known = ops["tick"][numbers] > 0
        ops.attend(numbers, window.tick, window.start_ns)
        ops["off_cpu_for"][numbers] = off_cpu_for = (ops["off_cpu_for"][numbers] + 1) * ~fallen
        ops["on_cpu_for"][numbers] = on_cpu_for = (ops["on_cpu_for"][numbers] + 1) * fallen
        ops["on_cpu_since_ns"][numbers[on_cpu_for == 1]] = window.start_ns
        # One that was first seen on the AI CPU belongs there.
        ops["fallback"][numbers[fallen & ~known]] = -1
        settled = off_cpu_for >= _WINDOWS_ON_CORE
        ops["core_level"][numbers[settled]] = (np.bincount(row, cells["level"]) / np.bincount(row))[settled]
        ops["last_on_core_ns"][numbers[settled]] = window.start_ns
        slowed = np.where(on_cpu, np.nan_to_num(cells["level"] - ops["core_level"][cells["op"]]), 0)
        lost = cells["total"] * -np.expm1(-slowed)

        watched = (flags[numbers] == 0) & ~np.isnan(ops["core_level"][numbers])
        if (new := watched & (on_cpu_for >= _WINDOWS_ON_CPU)).any():
            lead = numbers[np.where(new, np.bincount(row, lost), -np.inf).argmax()]
            onset_ns, name = ops["on_cpu_since_ns"][lead], ops.name(lead)
            flags[numbers[new]] = self._book.joinable(flags, onset_ns, onset_ns) or self._book.open(
                "fallback",
                onset_ns,
                window,
                op_type=name["op_type"],
                input_shapes=name["input_shapes"],
                evidence={"compared_with_ns": [int(ops["last_on_core_ns"][lead])]},
            )
        if (flags > 0).any():
            self._book.release(
                flags, np.flatnonzero((ops["off_cpu_for"] >= WINDOWS_TO_RESOLVE) & (flags > 0)), window
            )
            self._book.release(flags, np.flatnonzero(ops.gone(window.tick) & (flags > 0)), window)
        for number, finding, _ in self._book.followed(flags):
            if (own := on_cpu & (flags[cells["op"]] == number)).any():
                charge(finding, lost[own].sum(), window, _WINDOWS_ON_CPU)
                members, member = np.unique(cells["op"][own], return_inverse=True)
                shifts, losses = (
                    np.bincount(member, slowed[own]) / np.bincount(member),
                    np.bincount(member, lost[own]),
                )
                list_signatures(finding, ops, members, shifts, losses)
                finding.change = as_change(shifts[losses.argmax()])
                devices = window.present["device"][np.unique(cells["place"][own])]
                list_devices(finding, self._devices, devices, len(window.present))
        return on_cpu & (flags[cells["op"]] >= 0)
