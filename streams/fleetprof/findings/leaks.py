"""Device memory whose floor keeps rising.

The *floor* is the least in use during a window, which a step's own allocations do not move. It is followed at
several time scales, so that both a leak that fills a device in an hour and one that takes days are seen.
"""

import numpy as np

from fleetprof.engine.arrays import Array
from fleetprof.findings.book import Book, list_devices
from fleetprof.findings.roster import Layout
from fleetprof.findings.windows import Rosters, Window

_POINTS = 9
# Windows in a point.
_SCALES = (1, 4, 16, 64, 256)

LAYOUT: Layout = {
    **{f"floors_{scale}": np.full(_POINTS, np.nan) for scale in _SCALES},
    **{f"times_{scale}": np.zeros(_POINTS, "i8") for scale in _SCALES},
    "least": np.full(len(_SCALES), np.inf),
    "age": np.int64(0),
    "source": np.int64(0),
    "highest": np.zeros(len(_SCALES)),
    "top": np.float64(0),
    "capacity": np.float64(np.nan),
    "leak": np.int64(0),
    # The scale at which it was found, and its bytes a second: then, and lately.
    "scale": np.int64(0),
    "found_rate": np.float64(0),
    "rate": np.float64(0),
}

_SMALLEST_GROWTH_BYTES, _SMALLEST_GROWTH = 2**20, 0.0005
# How well a straight line must fit, and how much of its first pace the growth must keep.
_LEAST_FIT, _LEAST_PACE = 0.93, 0.8
_LEVELLED_PACE = 0.4


class Leaks:
    def __init__(self, rosters: Rosters, book: Book, related: bool) -> None:
        """`related` says that the devices run one job, so that leaks which begin together have one cause."""
        self._gauges, self._book, self._related = rosters.gauges, book, related

    def judge(self, window: Window) -> None:
        gauges, memory, flags = self._gauges, window.memory, self._gauges["leak"]
        numbers, floor = memory["gauge"], memory["floor"]
        # A new session may only be another look at the same process. A new process gives its memory back.
        growth = np.nan_to_num(gauges["floors_1"][numbers, -1] - gauges["floors_1"][numbers, 0])
        fell = gauges["floors_1"][numbers, -1] - floor > growth.clip(0) / 2
        restarted = numbers[(gauges["source"][numbers] != memory["source"]) & fell]
        self._book.release(flags, restarted, window)
        self._start_over(restarted)
        gauges["highest"][restarted] = 0
        gauges.attend(numbers, window.tick, window.start_ns)
        gauges["source"][numbers], gauges["top"][numbers] = memory["source"], memory["top"]
        gauges["capacity"][numbers] = np.fmax(gauges["capacity"][numbers], memory["capacity"])
        gauges["age"][numbers] += 1
        gauges["least"][numbers] = np.minimum(gauges["least"][numbers], floor[:, None])
        for which, scale in enumerate(_SCALES):
            age = gauges["age"][numbers]
            if len(due := numbers[(age > 0) & (age % scale == 0)]):
                self._follow(window, due, which, scale)
        if flags.any():
            self._book.release(flags, np.flatnonzero(gauges.gone(window.tick)), window)
            self._describe(window)

    def _start_over(self, numbers: Array) -> None:
        for name in ("least", "age", *(f"floors_{scale}" for scale in _SCALES)):
            self._gauges[name][numbers] = LAYOUT[name]

    def _follow(self, window: Window, numbers: Array, which: int, scale: int) -> None:
        gauges, flags = self._gauges, self._gauges["leak"]
        floors = gauges.push(f"floors_{scale}", numbers, gauges["least"][numbers, which])
        times = gauges.push(f"times_{scale}", numbers, window.start_ns)
        gauges["least"][numbers, which] = np.inf
        gauges["highest"][numbers, which] = highest = np.fmax(
            gauges["highest"][numbers, which], floors[:, -1]
        )
        seconds = (times - times[:, :1]) / 1e9
        x, y = seconds - seconds.mean(1, keepdims=True), floors - floors.mean(1, keepdims=True)
        rate = (x * y).sum(1) / (x * x).sum(1).clip(1)
        fit = rate * (x * y).sum(1) / (y * y).sum(1).clip(1)
        half = _POINTS // 2
        paces = (floors[:, half:] - floors[:, :-half]) / (seconds[:, half:] - seconds[:, :-half]).clip(1)
        growth = floors[:, -1] - floors[:, 0]

        followed = (flags[numbers] > 0) & (gauges["scale"][numbers] == scale)
        going = paces[:, -2:].max(1) > _LEVELLED_PACE * gauges["found_rate"][numbers]
        gauges["rate"][numbers[followed & going]] = rate[followed & going]
        full = gauges["top"][numbers] > 0.95 * gauges["capacity"][numbers]
        levelled = numbers[followed & ~going & ~full]
        self._book.release(flags, levelled, window, "it levelled off, as a cache does")

        leaking = (fit > _LEAST_FIT) & (paces.min(1) > 0) & (paces[:, -1] > _LEAST_PACE * paces[:, 0])
        leaking &= growth > np.maximum(_SMALLEST_GROWTH_BYTES, _SMALLEST_GROWTH * floors[:, -1])
        # Memory that follows the load rises too, but to where it has been before.
        leaking &= floors[:, -1] + growth / 2 > highest
        leaking &= (flags[numbers] == 0) & ~followed
        self._start_over(levelled)
        if leaking.any():
            new = numbers[leaking]
            gauges["scale"][new] = scale
            gauges["rate"][new] = gauges["found_rate"][new] = rate[leaking]
            self._open(window, new, times[leaking, 0])

    def _open(self, window: Window, numbers: Array, onsets_ns: Array) -> None:
        gauges, flags = self._gauges, self._gauges["leak"]
        devices = gauges.names.select("host", "device").hash_rows().to_numpy()
        waiting = np.ones(len(numbers), bool)
        while waiting.any():
            lead = int(np.where(waiting, gauges["rate"][numbers], -1).argmax())
            same_device, onset_ns = devices == devices[numbers[lead]], int(onsets_ns[lead])
            name = gauges.name(numbers[lead])
            number = int(flags[same_device].max())
            number = number or (self._book.joinable(flags, onset_ns, onset_ns) if self._related else 0)
            together = waiting & (self._related | same_device[numbers])
            flags[numbers[together]] = number or self._book.open(
                "memory_leak", onset_ns, window, host=name["host"], device=name["device"]
            )
            waiting &= ~together

    def _describe(self, window: Window) -> None:
        gauges = self._gauges
        for _, finding, members in self._book.followed(gauges["leak"]):
            if not (gauges["tick"][members] == window.tick).any():
                continue
            rate = gauges["rate"][members].clip(1e-9)
            left = (gauges["capacity"][members] - gauges["top"][members]).clip(0) / rate
            order = np.lexsort((-rate, left))
            members, left = members[order], left[order]
            firsts = gauges.names[members].select("host", "device").hash_rows().is_first_distinct().to_numpy()
            list_devices(finding, gauges, members[firsts], gauges.names.n_unique(["host", "device"]))
            worst = members[0]
            finding.updated_ns = window.end_ns
            finding.evidence |= {key: gauges.name(worst)[key] for key in ("component", "measure")} | {
                "bytes_a_second": round(float(gauges["rate"][worst]), 1),
                "used_bytes": int(gauges["top"][worst]),
                "capacity_bytes": None if np.isnan(left[0]) else int(gauges["capacity"][worst]),
                "seconds_left": None if np.isnan(left[0]) else round(float(left[0])),
            }
