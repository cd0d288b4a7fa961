"""A finding in words."""

from datetime import UTC, datetime
from typing import Any

from fleetprof.findings.finding import Finding
from fleetprof.wording import plural, printable

_LONGEST_NAME = 80
_MOST_LABELS = 2


def summary(finding: Finding) -> str:
    evidence = finding.evidence
    sentences = [_HEADLINES[finding.kind](finding)]
    if finding.lost_device_hours_a_day >= 0.01:
        hours = finding.lost_device_hours_a_day
        sentences.append(
            f"It costs {hours:,.{0 if hours >= 10 else 1 if hours >= 1 else 2}f} device-hours a day."
        )
    if finding.kind in ("regression", "fallback") and finding.signature_count > 1:
        sentences.append(f"{plural(finding.signature_count - 1, 'other signature')} moved with it.")
    for name, noun in (
        ("task_type", "core"),
        ("input_formats", "input formats"),
        ("input_dtypes", "data types"),
    ):
        if (moved := evidence.get(name)) and (finding.kind, name) != ("fallback", "task_type"):
            sentences.append(f"Its {noun} {_went(moved)}.")
    if explanation := evidence.get("pmu", {}).get("explanation"):
        sentences.append(explanation)
    if evidence.get("strength") == "weak":
        sentences.append("No shapes were recorded, so the evidence is weaker: the inputs may have changed.")
    if finding.withdrawn:
        sentences.append(f"Withdrawn: {evidence['withdrawn']}.")
    return printable(" ".join(sentences))


def _short(text: object) -> str:
    text = "none" if text is None else str(text)
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…"


def _went(change: dict[str, Any]) -> str:
    return f"went from {_short(change['before'])} to {_short(change['after'])}"


def _op(finding: Finding) -> str:
    if not finding.input_shapes:
        return _short(finding.op_type)
    own = [
        each
        for each in finding.signatures
        if (each["op_type"], each["input_shapes"]) == (finding.op_type, finding.input_shapes)
    ]
    types = (own[0].get("input_dtypes") or "") if own else ""
    shapes = ", ".join(shape.replace(",", "x") for shape in finding.input_shapes.split(";") if shape)
    return (
        f"{_short(finding.op_type)} at {_short(shapes or 'scalars')} {types.split(';')[0].lower()}".rstrip()
    )


def _since(finding: Finding) -> str:
    """In which workload, and since when."""
    time = datetime.fromtimestamp(finding.onset_ns // 10**9, UTC)
    changes = list(finding.evidence.get("labels_changed", {}).items())[:_MOST_LABELS]
    when = " and ".join(f"{_short(key)} {_went(change)}" for key, change in changes)
    start = "after a drift, since at least" if finding.evidence.get("gradual") else "since"
    return f"in {_short(finding.workload)} {start} {time:%Y-%m-%d %H:%M} UTC" + (
        f", when {when}" if when else ""
    )


def _who(finding: Finding) -> str:
    if finding.device is not None and (finding.device_count <= 1 or finding.kind == "memory_leak"):
        return f"Device {finding.device} of {_short(finding.host)}"
    hosts = {each["host"] for each in finding.devices}
    where = f"of {_short(min(hosts))}" if len(hosts) == 1 else "on several hosts"
    return f"Each of {plural(finding.device_count, 'device')} {where}"


def _reach(finding: Finding) -> str:
    return f"on {finding.device_count:,} of {plural(finding.devices_compared, 'device')}"


def _slower(finding: Finding) -> str:
    change = finding.change or 0
    return f"{change + 1:.1f} times as slow" if change >= 1 else f"{change:.0%} slower"


def _regression(finding: Finding) -> str:
    return f"{_op(finding)} is {_slower(finding)} {_since(finding)}, {_reach(finding)}."


def _fallback(finding: Finding) -> str:
    cost = f", and is {_slower(finding)}" if (finding.change or 0) > 0 else ""
    return f"{_op(finding)} runs on the AI CPU {_since(finding)}, {_reach(finding)}{cost}."


def _straggler(finding: Finding) -> str:
    peers = f"its peers {_since(finding)}"
    if finding.evidence["cause"] == "host":
        return (
            f"{_who(finding)} idles for {finding.change or 0:.0%} more of its time than {peers}. "
            "It does the same work as they do, so its host is keeping it waiting."
        )
    slower = f"{_slower(finding)} {'as' if (finding.change or 0) >= 1 else 'than'}"
    text = f"{_who(finding)} is {slower} {peers}, on {plural(finding.signature_count, 'signature')}."
    for key, values in list(finding.evidence.get("labels_unlike_peers", {}).items())[:_MOST_LABELS]:
        text += f" Its {_short(key)} is {_short(values['own'])}, and theirs is {_short(values['peers'])}."
    return text


def _silent(finding: Finding) -> str:
    return f"{_who(finding)} has run nothing {_since(finding)}, while its peers go on."


def _leak(finding: Finding) -> str:
    evidence = finding.evidence
    text = f"{_who(finding)} leaks memory {_since(finding)}"
    if finding.device_count > 1:
        text += f", with {plural(finding.device_count - 1, 'other device')}"
    text += (
        f": {_size(evidence['bytes_a_second'] * 3600)} an hour, with {_size(evidence['used_bytes'])} in use."
    )
    if evidence["seconds_left"] is None:
        return f"{text} The device's capacity was not recorded, so the time left is not known."
    return f"{text} It will be full in {_length(evidence['seconds_left'])}."


def _size(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"


def _length(seconds: float) -> str:
    unit, size = next(
        (u, s) for u, s in (("day", 86400), ("hour", 3600), ("minute", 60)) if seconds >= 3 * s or s == 60
    )
    return plural(round(seconds / size), unit)


_HEADLINES = {
    "regression": _regression,
    "fallback": _fallback,
    "straggler": _straggler,
    "silent": _silent,
    "memory_leak": _leak,
}
