"""False findings beside two other methods, each at its strictest setting that matches our recall.

python -m benchmarks.detection_peers CAPTURES --otava-python VENV/bin/python

Both get the same rows, and the benefit of hindsight: their settings are chosen on these very trials. Their
alarms within two windows of each other count as one finding.
"""

import json
import subprocess
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.detection import (
    BEFORE,
    QUIET_WINDOWS,
    arguments,
    findings_by_workload,
    names_signature,
    quiet,
    slowed,
)
from benchmarks.detection_fleets import DEVICES, Workload

SIGNATURE = ["op_type", "input_shapes", "input_dtypes"]
SETTINGS = np.arange(0.2, -0.001, -0.001)


def mean_series(results, keys):
    """Each key's mean duration over the fleet, window by window."""
    means = results["op"].group_by(*keys, "window_ns").agg(mean=pl.sum("total_ns") / pl.sum("count"))
    rows = means.sort("window_ns").group_by(keys).agg("mean").rows()
    return {row[:-1]: row[-1] for row in rows}


class FixedThreshold:
    """An op type's mean is above that of its windows 2 to 11 by the setting, for some windows in a row."""

    keys = SIGNATURE[:1]

    def __init__(self, windows):
        self.name, self._windows = f"threshold on an op type's mean, held for {windows}", windows

    def alarms(self, all_series):
        """For each series, a function from the setting to the windows in which an alarm begins."""
        return [self._alarms(np.array(series)) for series in all_series]

    def _alarms(self, series):
        excess = series[12:] / series[2:12].mean() - 1
        held = np.lib.stride_tricks.sliding_window_view(excess, self._windows).min(1)
        return lambda setting: (
            11 + self._windows + np.flatnonzero(np.diff((held > setting) * 1, prepend=0) > 0)
        )


class Otava:
    """Its defaults on each signature's mean. The setting is the least change reported."""

    name, keys = "Apache Otava", SIGNATURE

    def __init__(self, python):
        self._command = [python, str(Path(__file__).with_name("detection_otava.py"))]

    def alarms(self, all_series):
        done = subprocess.run(
            self._command, input=json.dumps(all_series), stdout=subprocess.PIPE, text=True, check=True
        )
        return [
            lambda setting, points=points: np.array([at for at, change in points if change > setting], int)
            for points in json.loads(done.stdout)
        ]


def score(method, trials, quiet_results, wanted_hits):
    hit_series = [
        mean_series(rows, method.keys)[tuple(slow[key] for key in method.keys)] for rows, slow in trials
    ]
    on_trials = method.alarms(hit_series)
    hits = [sum((alarms(setting) >= BEFORE - 1).any() for alarms in on_trials) for setting in SETTINGS]
    chosen = next(n for n, found in enumerate(hits) if found >= min(wanted_hits, max(hits)))
    false = 0
    for rows in quiet_results:
        on_fleet = method.alarms(list(mean_series(rows, method.keys).values()))
        windows = np.unique(np.concatenate([alarms(SETTINGS[chosen]) for alarms in on_fleet]))
        false += int((np.diff(windows, prepend=-9) > 2).sum())
    print(f"{method.name}: found {hits[chosen]} at {abs(SETTINGS[chosen]):.1%}, {false} false", flush=True)


if __name__ == "__main__":
    parser = arguments(__doc__, 5)
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--otava-python", required=True)
    given = parser.parse_args()
    workload = Workload(given.captures, given.workload)
    trials = [slowed(workload, given.seed + n) for n in range(given.trials)]
    trials = [(history.results(), signature) for history, signature in trials]
    quiet_results = [quiet(workload, given.seed + n).results() for n in range(given.count)]
    found = findings_by_workload([rows for rows, _ in trials])
    hits = sum(names_signature(findings, trial[1]) for findings, trial in zip(found, trials, strict=True))
    false = sum(map(len, findings_by_workload(quiet_results)))
    days = given.count * DEVICES * QUIET_WINDOWS / 1440
    print(f"{given.trials} slowdowns of 5%, and {days:g} quiet device-days")
    print(f"fleetprof: found {hits}, {false} false", flush=True)
    for method in (FixedThreshold(1), FixedThreshold(4), Otava(given.otava_python)):
        score(method, trials, quiet_results, hits)
