"""The API's parameters, checked."""

import re
from dataclasses import dataclass, fields
from typing import Any
from urllib.parse import parse_qsl

from fleetprof.server.web.exchange import RequestError

MOST_ROWS = {"json": 10_000, "csv": 250_000}

_USUAL_ROWS = 1000
_YEAR_2100_MS = 4_102_444_800_000
_SECONDS = {"m": 60, "h": 3600, "d": 86400}
_TIMES = ("from", "to", "before_from", "before_to")
_SPELLED = {"from": "since_ns", "to": "until_ns", "last": "last_ns", "format": "form"} | {
    "before_from": "before_since_ns",
    "before_to": "before_until_ns",
}


@dataclass(frozen=True)
class Parameters:
    workload: str | None = None
    host: str | None = None
    device: int | None = None
    # KEY=VALUE
    label: str | None = None
    since_ns: int | None = None
    until_ns: int | None = None
    last_ns: int | None = None
    op_type: str | None = None
    shapes: str | None = None
    dtypes: str | None = None
    kind: str = "op"
    # A finding's id.
    id: str | None = None
    before_since_ns: int | None = None
    before_until_ns: int | None = None
    before_label: str | None = None
    form: str = "json"
    limit: int | None = None

    @property
    def most_rows(self) -> int:
        return self.limit or (_USUAL_ROWS if self.form == "json" else MOST_ROWS[self.form])


_NAMES = sorted({field.name for field in fields(Parameters)} - set(_SPELLED.values()) | set(_SPELLED))


def parse(query_string: str) -> Parameters:
    try:
        pairs = parse_qsl(query_string.encode("latin-1").decode(), True, errors="strict", max_num_fields=64)
    except ValueError:
        raise RequestError("the query must be UTF-8, with at most 64 parameters") from None
    values: dict[str, Any] = {}
    for name, text in pairs:
        if name not in _NAMES:
            raise RequestError(f"there is no parameter `{name:.60}`: there are {', '.join(_NAMES)}")
        if name in values:
            raise RequestError(f"`{name}` is given twice")
        values[name] = _value(name, text)
    for start, end in (_TIMES[:2], _TIMES[2:]):
        if start in values and end in values and values[start] >= values[end]:
            raise RequestError(f"`{start}` must be before `{end}`")
    if "last" in values and "from" in values:
        raise RequestError("give `last` or `from`, not both")
    if values.get("limit", 0) > (most := MOST_ROWS[values.get("format", "json")]):
        raise RequestError(f"`limit` is at most {most:,} in this format")
    return Parameters(**{_SPELLED.get(name, name): value for name, value in values.items()})


def _value(name: str, text: str) -> int | str:
    def whole(least: int, most: int, what: str = "a whole number") -> int:
        if not re.fullmatch(r"[0-9]{1,15}", text) or not least <= int(text) <= most:
            raise RequestError(f"`{name}` must be {what} from {least} to {most:,}")
        return int(text)

    def matched(pattern: str, what: str) -> str:
        if not re.fullmatch(pattern, text, re.DOTALL):
            raise RequestError(f"`{name}` must be {what}")
        return text

    match name:
        case _ if name in _TIMES:
            return whole(0, _YEAR_2100_MS, "epoch milliseconds") * 10**6
        case "last":
            matched(r"[1-9][0-9]{0,3}[mhd]", "a length such as 15m, 6h or 7d")
            return int(text[:-1]) * _SECONDS[text[-1]] * 10**9
        case "device":
            return whole(0, 65535)
        case "limit":
            return whole(1, max(MOST_ROWS.values()))
        case "format":
            return matched("|".join(MOST_ROWS), "json or csv")
        case "kind":
            return matched("op|communication", "op or communication")
        case "label" | "before_label":
            return matched(r"[^=]+=.*", "KEY=VALUE")
    return text
