"""How one device was profiled, and how its ticks become times."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from fleetprof.engine.arrays import Array
from fleetprof.errors import BadInputError
from fleetprof.records.kinds import LATEST_TIME_NS
from fleetprof.sources.metadata import CHIPS, MAX_METADATA_BYTES, level_in_sample

_FIRST_DRIVER_WITH_FLIPS = 467_473


@dataclass(frozen=True)
class SessionStart:
    epoch_ns: int
    monotonic_ns: int

    def to_epoch_ns(self, monotonic_ns: Array) -> Array:
        # Clipped, a wild time cannot overflow, and stays out of range.
        whole: Array = np.fmin(np.fmax(monotonic_ns, -LATEST_TIME_NS), LATEST_TIME_NS).astype("i8")
        return whole + (self.epoch_ns - self.monotonic_ns)


@dataclass(frozen=True)
class Clock:
    tick_mhz: float
    # One moment, as the device and as the host's monotonic clock count it.
    tick: int
    monotonic_ns: int
    start: SessionStart

    def to_ns(self, ticks: Array) -> Array:
        """Through a double of the time since boot, as in msprof, so that the last nanosecond agrees."""
        since_boot = (ticks - self.tick) * 1000.0
        since_boot /= self.tick_mhz
        since_boot += self.monotonic_ns
        return self.start.to_epoch_ns(since_boot)


@dataclass(frozen=True)
class CoreKind:
    count: int
    metric_group: str
    events: tuple[int, ...]


@dataclass(frozen=True)
class DeviceSetup:
    chip: str
    clock: Clock
    level0: bool
    has_flips: bool
    # Profiling was switched on while the job ran.
    dynamic: bool
    # The releases before 2026 that name the level `profLevel` print ND as FORMAT_ND.
    older_release: bool
    sample_based: bool
    core_mhz: float
    cube: CoreKind
    vector: CoreKind


def read_setup(folder: Path) -> DeviceSetup:
    """Raises BadInputError, naming the file, for metadata that is missing or wrong."""
    with _json(folder, "info.json") as info:
        platform, device = str(info["platform_version"]), info["DeviceInfo"][0]
        chip = CHIPS.get(platform, f"platform {platform:.20}")
        tick_mhz = _number(device["hwts_frequency"], "hwts_frequency", 10**-3, 10**5)
        host_mhz = _number((info.get("CPU") or [{}])[0].get("Frequency") or 1000, "Frequency", 10**-3, 10**5)
        core_mhz = _number(device.get("aic_frequency") or 0, "aic_frequency", 0, 10**5)
        cubes, vectors = (_number(device.get(n) or 0, n, 0, 2**16) for n in ("ai_core_num", "aiv_num"))
    old_driver, start = _has_old_driver(folder), session_start(folder)
    with _log(folder, "host_start.log") as log:
        delay_ns = 0 if old_driver else int(log.get("cntvct_diff", 0) * 1000 / host_mhz)
        monotonic_ns = log["clock_monotonic_raw"] + delay_ns
        _number(monotonic_ns, "clock_monotonic_raw", 0, LATEST_TIME_NS)
    with _log(folder, "dev_start.log") as log:
        clock = Clock(tick_mhz, log["cntvct"], monotonic_ns, start)
        _number(clock.tick, "cntvct", 0, 2**62)
    with _json(folder, "sample.json") as sample:
        return DeviceSetup(
            chip=chip,
            clock=clock,
            level0=level_in_sample(sample) == "level0",
            has_flips=not old_driver and platform != "11",
            dynamic=sample.get("dynamic") == "on",
            older_release="profLevel" in sample,
            sample_based=sample.get("ai_core_profiling_mode") == "sample-based",
            core_mhz=core_mhz,
            cube=_core_kind(sample, "ai_core", cubes),
            vector=_core_kind(sample, "aiv", vectors),
        )


def _has_old_driver(folder: Path) -> bool:
    """It writes no flips, and the msprof of its time ties the clocks together some microseconds apart."""
    with _json(folder, "info.json") as info:
        return int(info.get("drvVersion") or 0) < _FIRST_DRIVER_WITH_FLIPS


def session_start(folder: Path) -> SessionStart:
    with _json(folder.with_name("host") if _has_old_driver(folder) else folder, "start_info") as start:
        began = SessionStart(int(start["collectionTimeBegin"]) * 1000, int(start["clockMonotonicRaw"]))
        _number(began.epoch_ns, "collectionTimeBegin", 0, LATEST_TIME_NS)
        _number(began.monotonic_ns, "clockMonotonicRaw", 0, LATEST_TIME_NS)
        return began


def _core_kind(sample: dict[str, Any], prefix: str, count: float) -> CoreKind:
    events = (sample.get(f"{prefix}_profiling_events") or "").split(",")
    group = str(sample.get(f"{prefix}_metrics"))
    return CoreKind(int(count), group, tuple(int(event, 16) for event in events if event))


def _number(value: Any, name: str, least: float, most: float) -> float:
    if not least <= (number := float(value)) <= most:
        raise ValueError(f"`{name}` is out of range")
    return number


@contextmanager
def _content(folder: Path, name: str) -> Iterator[bytes]:
    """Whatever goes wrong inside the `with` block is blamed on this file."""
    names = (f"{name}.{folder.name.removeprefix('device_')}", name)
    if not (path := next((folder / name for name in names if (folder / name).is_file()), None)):
        raise BadInputError(f"{folder.name} has no {name}, without which its data cannot be decoded")
    try:
        with path.open("rb") as file:
            yield file.read(MAX_METADATA_BYTES)
    except (ValueError, TypeError, AttributeError, LookupError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise BadInputError(f"{folder.name}/{path.name} is damaged: {cause!s:.100}") from error


@contextmanager
def _json(folder: Path, name: str) -> Iterator[Any]:
    with _content(folder, name) as content:
        yield orjson.loads(content)


@contextmanager
def _log(folder: Path, name: str) -> Iterator[dict[str, int]]:
    with _content(folder, name) as content:
        yield {key.decode(): int(value) for key, value in re.findall(rb"(?m)^(\w+): *(-?\d+)\s*$", content)}
