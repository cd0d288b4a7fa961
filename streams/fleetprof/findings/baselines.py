"""What is usual for each series, how noisy it is, and whether its latest windows are slower than that.

A series has two references. Its *baseline* holds across restarts, so a move from it must exceed the noise
between runs. Its *run level* is learned anew in each process, where far smaller moves can be proven. Both
are frozen once learned, so that a slow drift is not absorbed.
"""

from dataclasses import dataclass

import numpy as np

from fleetprof.engine.arrays import Array, Columns
from fleetprof.findings.book import WINDOWS_TO_OPEN
from fleetprof.findings.levels import MAJOR_RUN_NOISE, MAJOR_SHARE, MINOR_RUN_NOISE, common_noise, row_medians
from fleetprof.findings.roster import Layout, Roster, latest

HISTORY = 20
SMALLEST_SHIFT = 0.03

LAYOUT: Layout = {
    "levels": latest(HISTORY),
    "widths": latest(HISTORY),
    "times_ns": np.zeros(HISTORY, "i8"),
    # Each pair is for the baseline, then the run.
    "references": latest(2),
    "ages": np.zeros(2, "i8"),
    "faster_for": np.zeros(2, "i8"),
    "reference_width": np.float32(np.nan),
    "window_noise": np.float32(0),
    "share": np.float32(0),
    # The variance between devices. Most of a restart's luck is each device's own, so this foretells it.
    "scatter": np.float32(0),
    # The share of devices that have restarted in this run, and the runs that the series has seen.
    "turnover": np.float32(0),
    "runs": np.int64(0),
    "release": np.int64(0),
    "baseline_release": np.int64(0),
    # Levels sampled once a run: the last, how many steps there were, and their mean square.
    "sample": np.float32(np.nan),
    "samples": np.int64(0),
    "run_variance": np.float32(0),
}

_WINDOWS_TO_LEARN = 4
_TURNOVER_OF_A_RUN = 0.3
# A sampled session touches no more windows than this.
_SAMPLED_WINDOWS = 2
_SAMPLED_AT_AGE, _RUNS_IN_A_BASELINE = 8, 5
# In standard deviations. A new release makes a slowdown likely, so less proof is asked for.
_Z_WINDOW, _Z_RUN, _Z_RELEASE = 5.0, 5.5, 3.3
# A faster level is taken as usual after this many windows: soon with a new release, and otherwise late.
_SOON, _LATE = 12, 240


@dataclass
class Verdicts:
    """For each series of a window, against the reference that shows its slowdown best."""

    slower: Array
    reference: Array
    shift: Array
    threshold: Array
    # What a move from the baseline must exceed, noise between runs included.
    tolerance: Array
    new_release: Array


def observe(series: Roster, seen: Columns, time_ns: int, release: int, frozen: Array) -> Verdicts:
    """`seen` has a row a series: number, level, error, width, share, devices, scatter and turnover."""
    numbers = seen["number"]
    ages = _count_ages(series, seen, release)
    history = series.push("levels", numbers, seen["level"])
    widths = series.push("widths", numbers, seen["width"])
    series.push("times_ns", numbers, time_ns)
    share = series["share"][numbers]
    series["share"][numbers] = share = share + (seen["share"] - share) / np.minimum(ages[:, 0], HISTORY)
    scatter = series["scatter"][numbers]
    scatter += (np.minimum(seen["scatter"], 4 * scatter + 0.03**2) - scatter) / np.minimum(
        ages[:, 0], 5 * HISTORY
    )
    series["scatter"][numbers] = scatter
    references = _learn_references(series, numbers, ages, history, widths)

    recent = history[:, -WINDOWS_TO_OPEN:]
    shifts = row_medians(recent)[:, None] - references
    noise = np.maximum(_window_noise(series, numbers, history, ages[:, 0]), seen["error"])
    learned_from = (ages - WINDOWS_TO_OPEN).clip(1, HISTORY - WINDOWS_TO_OPEN)
    errors = noise[:, None] * np.sqrt(1.2 / WINDOWS_TO_OPEN + 1.5 / learned_from)
    # The median moves by a part of the scatter when a device leaves, or is set aside as a straggler.
    thresholds = np.maximum(_Z_WINDOW * errors, np.maximum(np.sqrt(scatter), SMALLEST_SHIFT)[:, None])
    new_release = series["baseline_release"][numbers] != release
    of_median = 1.4 * (scatter + np.minimum(seen["scatter"], 9 * scatter)) / seen["devices"]
    # What varies from window to window anyway is in `errors`, and must not count twice.
    foretold = np.sqrt((of_median - 2 * noise**2).clip(0))
    if (telling := (foretold > 2 * errors[:, 0]) & ~np.isnan(shifts[:, 0])).any():
        # Sampled sessions hide restarts. Whether there was one shows in the series that it would move most.
        moved = common_noise(
            shifts[telling, 0] / foretold[telling], errors[telling, 0] / foretold[telling], 1
        )
        foretold[ages[:, 1] <= _SAMPLED_WINDOWS] *= min(1, 1.4 * moved)
    between_runs = np.maximum(_run_noise(series, numbers, shifts[:, 0], errors[:, 0], share), foretold)
    between_runs *= series["runs"][numbers] > 1
    across = np.hypot(_Z_WINDOW * errors[:, 0], np.where(new_release, _Z_RELEASE, _Z_RUN) * between_runs)
    thresholds[:, 0] = np.maximum(across, thresholds[:, 0])

    # Every one of the windows must show it, and it must not be fading as a warm-up does.
    held = recent.min(1)[:, None] - references > np.maximum(shifts, thresholds) / 2
    fading = (recent[:, 0] - recent[:, -1] - 3 * noise)[:, None] > shifts / 4
    # Spikes that happen to follow each other differ in height, so an uneven rise must last twice as long.
    even = (np.ptp(recent[:, 1:], axis=1) - 5 * noise)[:, None] < shifts / 4
    lasting = history[:, -2 * WINDOWS_TO_OPEN :].min(1)[:, None] - references > thresholds
    slower = (shifts > thresholds) & ((held & even) | lasting) & ~fading
    # Without shapes, the quick calls and the slow ones must both have moved.
    slower &= (
        np.abs(row_medians(widths[:, -WINDOWS_TO_OPEN:]) - series["reference_width"][numbers])[:, None]
        < shifts
    )

    faster = shifts < -thresholds
    calm = ~frozen & ~slower.any(1) & ~faster[:, 0]
    _sample_runs(series, numbers[calm], history[calm], ages[calm], release)
    _follow_speedups(series, numbers, history, faster, new_release | (ages[:, 0] < 3 * HISTORY))
    best = np.arange(len(numbers)), slower[:, 1].astype("i8")
    return Verdicts(
        slower.any(1), references[best], shifts[best], thresholds[best], thresholds[:, 0], new_release
    )


def stop_learning(series: Roster, numbers: Array) -> None:
    series["ages"][numbers, 0] = np.maximum(series["ages"][numbers, 0], HISTORY)


def relearn_run(series: Roster, numbers: Array, windows: int) -> None:
    """Only this many of the latest windows tell what is usual in this run."""
    series["ages"][numbers, 1], series["references"][numbers, 1] = windows, np.nan


def take_as_usual(series: Roster, numbers: Array) -> None:
    series["references"][numbers] = row_medians(series["levels"][numbers, -WINDOWS_TO_OPEN:])[:, None]
    series["reference_width"][numbers] = row_medians(series["widths"][numbers, -WINDOWS_TO_OPEN:])
    series["ages"][numbers] = np.maximum(series["ages"][numbers], HISTORY)
    series["baseline_release"][numbers], series["sample"][numbers] = series["release"][numbers], np.nan


def _count_ages(series: Roster, seen: Columns, release: int) -> Array:
    numbers = seen["number"]
    turnover = series["turnover"][numbers] + seen["turnover"]
    first = series["ages"][numbers, 0] == 0
    restarted = first | (turnover >= _TURNOVER_OF_A_RUN) | (series["release"][numbers] != release)
    series["turnover"][numbers] = turnover * ~restarted
    series["runs"][numbers] += restarted
    series["release"][numbers] = series["baseline_release"][numbers[first]] = release
    relearn_run(series, numbers[restarted], 0)
    series["ages"][numbers] += 1
    return series["ages"][numbers]


def _learn_references(series: Roster, numbers: Array, ages: Array, history: Array, widths: Array) -> Array:
    """The windows being judged are never learned from."""
    learning = (ages >= WINDOWS_TO_OPEN + _WINDOWS_TO_LEARN) & (ages <= HISTORY)
    for which in np.flatnonzero(learning.any(0)):
        rows = learning[:, which]
        within = np.arange(HISTORY, WINDOWS_TO_OPEN, -1) <= ages[rows, which, None]
        earlier = np.where(within, history[rows, :-WINDOWS_TO_OPEN], np.nan)
        series["references"][numbers[rows], which] = row_medians(earlier)
        if which == 0:
            series["reference_width"][numbers[rows]] = row_medians(widths[rows, :-WINDOWS_TO_OPEN])
    return series["references"][numbers]


def _window_noise(series: Roster, numbers: Array, history: Array, age: Array) -> Array:
    """From the steps between windows, which neither a jump nor a drift inflates."""
    now = np.nan_to_num(1.05 * row_medians(np.abs(history[:, 1:] - history[:, :-1])))
    noise = series["window_noise"][numbers]
    series["window_noise"][numbers] = noise = noise + (now - noise) / (age - HISTORY + 1).clip(1, 100)
    # An estimate from few windows may be well short.
    return noise * (1 + 3 / age)  # type: ignore[no-any-return]


def _run_noise(series: Roster, numbers: Array, shifts: Array, errors: Array, share: Array) -> Array:
    """From how far the other signatures have moved just now, and this one at earlier restarts."""
    major, common = share >= MAJOR_SHARE / 2, np.zeros(len(numbers))
    for alike, usual in ((major, MAJOR_RUN_NOISE), (~major, MINOR_RUN_NOISE)):
        known = alike & (shifts == shifts)
        common[alike] = common_noise(shifts[known], errors[known], usual)
    samples = series["samples"][numbers].clip(0, 20)
    own = series["run_variance"][numbers] * (1 + 1 / (samples + 1).clip(1, _RUNS_IN_A_BASELINE)) / 2
    blended: Array = np.sqrt((3 * common**2 + samples * own) / (3 + samples))
    # Most samples of sampled sessions have no restart between them, and make the noise look small.
    return np.where(series["ages"][numbers, 1] <= _SAMPLED_WINDOWS, np.maximum(blended, common), blended)


def _sample_runs(series: Roster, numbers: Array, history: Array, ages: Array, release: int) -> None:
    """Sampled sessions hide their process's restarts, so they are sampled at intervals."""
    whole_run = ages[:, 1] == _SAMPLED_AT_AGE
    due = whole_run | ((ages[:, 1] <= _SAMPLED_WINDOWS) & (ages[:, 0] % HISTORY == 0))
    if not due.any():
        return
    numbers, level = numbers[due], row_medians(history[due, -_SAMPLED_AT_AGE + 2 :])
    step = level - series["sample"][numbers]
    stepped = step == step
    series["sample"][numbers] = level
    series["samples"][numbers] += stepped
    samples = series["samples"][numbers]
    surprise = np.nan_to_num(np.minimum(step**2, 0.2**2) - series["run_variance"][numbers])
    series["run_variance"][numbers] += surprise / samples.clip(1, 20)
    # The first few runs of one release are averaged, since the very first may have been a lucky one.
    averaged = stepped & whole_run[due] & (samples < _RUNS_IN_A_BASELINE) & (ages[due, 0] > HISTORY)
    averaged &= series["baseline_release"][numbers] == release
    series["references"][numbers, 0] += averaged * (level - series["references"][numbers, 0]) / (samples + 1)
    series["baseline_release"][numbers] = release


def _follow_speedups(series: Roster, numbers: Array, history: Array, faster: Array, expected: Array) -> None:
    series["faster_for"][numbers] = lasted = (series["faster_for"][numbers] + 1) * faster
    due = lasted >= np.where(expected, _SOON, _LATE)[:, None]
    if due.any():
        level = row_medians(history[:, -_SOON:])[:, None]
        series["references"][numbers] = np.where(due, level, series["references"][numbers])
        moved = numbers[due[:, 0]]
        series["sample"][moved], series["baseline_release"][moved] = np.nan, series["release"][moved]
