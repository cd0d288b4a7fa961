"""The limits that Ascend's collector puts on its parameters. Each check names the value and the rule."""

import re
from collections.abc import Sequence

from fleetprof.errors import FleetprofError

COUNTERS = 8
_RANGES = {
    "an interval": (1, 1_296_000_000, " ms (15 days)"),
    "a period": (1, 2_592_000, " s (30 days)"),
    "a device id": (0, 63, ""),
    "a storage limit": (200, 2**32 - 1, " MB"),
}


class InvalidSettingError(FleetprofError, ValueError):
    """Nothing was started."""


def _refuse(value: object, rule: str) -> InvalidSettingError:
    return InvalidSettingError(f"{value!r:.80} is not allowed: {rule}")


def _within(what: str, number: float, given: object) -> int:
    low, high, unit = _RANGES[what]
    if not low <= number <= high or number != int(number):
        raise _refuse(given, f"{what} is a whole number from {low:,} to {high:,}{unit}")
    return int(number)


def _milliseconds(text: str) -> int:
    units = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
    if not (found := re.fullmatch(r"(-?[0-9]{1,15})(ms|s|m|h|d)", text.strip().lower())):
        raise _refuse(text, "a time is a whole number with a unit, such as 500ms, 30s, 10m, 2h or 7d")
    return int(found[1]) * units[found[2]]


def interval_ms(text: str) -> int:
    return _within("an interval", _milliseconds(text), text)


def period_seconds(text: str) -> int:
    return _within("a period", _milliseconds(text) / 1000, text)


def device_id(number: int) -> int:
    return _within("a device id", number, number)


def storage_limit_bytes(text: str) -> int:
    if not (found := re.fullmatch(r"([0-9]{1,15})MB", text)):
        raise _refuse(text, "a storage limit is a whole number with the suffix MB, such as 2048MB")
    return _within("a storage limit", int(found[1]), text) * 2**20


def job_id(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9-]{1,512}", text):
        raise _refuse(text, "a job id is 1 to 512 letters, digits or `-`")
    return text


def core_events(events: Sequence[int]) -> tuple[int, ...]:
    """The events that one kind of core counts in one pass."""
    if len(events) > COUNTERS:
        raise _refuse(
            ",".join(map(hex, events)), f"a pass counts at most {COUNTERS} events, not {len(events)}"
        )
    for event in events:
        if not 1 <= event < 2**31:
            raise _refuse(hex(event), "an event is from 0x1 to 0x7fffffff")
    return tuple(events)


def parse_events(text: str) -> tuple[int, ...]:
    words = [word.strip() for word in text.split(",")]
    for word in words:
        if not re.fullmatch(r"(0[xX])?[0-9a-fA-F]+", word):
            raise _refuse(word, "an event is a hexadecimal number, such as 0x8")
    return core_events([int(word, 16) for word in words])
