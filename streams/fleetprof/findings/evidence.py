"""What else changed when a finding began: labels, the core, the formats and the PMU counters."""

from typing import Any

import polars as pl

from fleetprof.engine.merging import latest_sessions
from fleetprof.findings.finding import Finding
from fleetprof.findings.labels import changed_labels, names_a_release
from fleetprof.findings.levels import MATCHED
from fleetprof.pmu.profiles import profiles
from fleetprof.records.results import WINDOW_NS
from fleetprof.store.store import Store

_LOOK_BACK_NS = 5 * WINDOW_NS
_MOST_SESSIONS = 2000
_COUNTERS = ("cycles_per_call", "clock_mhz", "bottleneck")
# Smaller moves of cycles or the clock, and of a pipe's use, are noise.
_SMALLEST_MOVE, _SMALLEST_PIPE_MOVE = 0.02, 0.02


def attach_evidence(store: Store, finding: Finding) -> None:
    """Asks the store once for each finding."""
    if "strength" in finding.evidence or finding.kind in ("memory_leak", "silent"):
        return
    window, lead = pl.col("window_ns"), finding.signatures[0] if finding.signatures else None
    affected = pl.any_horizontal(
        False, *((pl.col("host") == d["host"]) & (pl.col("device") == d["device"]) for d in finding.devices)
    )
    since = window.is_between(finding.onset_ns, finding.opened_ns, "left")
    if compared := finding.evidence.get("compared_with_ns"):
        earlier = window.is_between(min(compared), max(compared))
    else:
        earlier = window.is_between(finding.onset_ns - _LOOK_BACK_NS, finding.onset_ns, "left") & affected
    sides = {"before": earlier, "after": since & affected}
    if finding.kind == "straggler":
        sides["peers"] = since & ~affected
    elif finding.op_type:
        lead = {"op_type": finding.op_type, "input_shapes": finding.input_shapes}

    def read(kind: str, *columns: str) -> dict[str, pl.LazyFrame]:
        first = min([finding.onset_ns - _LOOK_BACK_NS, *(compared or ())])
        rows = store.scan(kind).filter(window.is_between(first, finding.opened_ns), workload=finding.workload)
        if lead and kind != "busy":
            rows = rows.filter(MATCHED[name].eq_missing(lead[name]) for name in ("op_type", "input_shapes"))
        held = (rows.select("host", "device", "window_ns", *columns) if columns else rows).collect().lazy()
        return {side: held.filter(test) for side, test in sides.items()}

    described = ("task_type", "input_formats", "input_dtypes")
    ops = read("op", "source", "count", *described) if lead else read("busy", "source")
    labels = {side: _labels(store, rows) for side, rows in ops.items()}
    shapeless = bool(lead and not lead["input_shapes"])
    evidence: dict[str, Any] = {
        "strength": "weak" if shapeless and finding.kind != "fallback" else "strong",
        "labels_changed": changed_labels(labels["before"], labels["after"]),
    }
    if finding.kind == "straggler":
        unlike = changed_labels(labels["peers"], labels["after"])
        evidence["labels_unlike_peers"] = {
            key: {"own": values["after"], "peers": values["before"]} for key, values in unlike.items()
        }
        if finding.evidence["cause"] == "device" and any(map(names_a_release, unlike)):
            evidence["cause"] = "release"
    else:
        for name in described:
            before, after = (_usual(ops[side], name) for side in ("before", "after"))
            if before and after and before != after:
                evidence[name] = {"before": before, "after": after}
    if lead and (pmu := _counters(read("pmu"), "peers" if finding.kind == "straggler" else "before")):
        evidence["pmu"] = pmu
    finding.evidence |= evidence


def _labels(store: Store, rows: pl.LazyFrame) -> list[str]:
    """A session's labels, once for each of its windows."""
    seen = (
        rows.select("source", "window_ns").unique().sort("source", "window_ns").head(_MOST_SESSIONS).collect()
    )
    sessions = latest_sessions(store.scan("session").filter(pl.col("source").is_in(seen["source"].implode())))
    return seen.join(sessions.collect(), "source", maintain_order="left")["labels"].fill_null("{}").to_list()


def _usual(rows: pl.LazyFrame, column: str) -> str | None:
    values = rows.group_by(column).agg(pl.sum("count")).sort("count", column).collect()[column]
    return values[-1] if len(values) else None


def _counters(sides: dict[str, pl.LazyFrame], usual: str) -> dict[str, Any] | None:
    rows = pl.concat(sides[side].with_columns(side=pl.lit(side)) for side in (usual, "after")).collect()
    if rows["side"].n_unique() < 2:
        return None
    found = profiles(rows.lazy(), ["side"]).select("side", *_COUNTERS, pl.col("^pipe_.*$"))
    by_side = {row.pop("side"): row for row in found.to_dicts()}
    return by_side | {"explanation": _explanation(by_side[usual], by_side["after"])}


def _explanation(before: dict[str, Any], after: dict[str, Any]) -> str:
    def moved(name: str, subject: str, same: str) -> list[str]:
        if not before[name] or not after[name]:
            return []
        change = after[name] / before[name] - 1
        way = "rose" if change > 0 else "fell"
        return [
            f"{subject} {same}" if abs(change) < _SMALLEST_MOVE else f"{subject} {way} by {abs(change):.0%}"
        ]

    parts = moved("cycles_per_call", "cycles", "are unchanged") + moved(
        "clock_mhz", "the clock", "is unchanged"
    )
    pipes = {
        name: after[name] - before[name]
        for name in before
        if name.startswith("pipe_") and None not in (before[name], after[name])
    }
    if (
        None not in (before["bottleneck"], after["bottleneck"])
        and before["bottleneck"] != after["bottleneck"]
    ):
        parts.append(f"the bottleneck went from {before['bottleneck']} to {after['bottleneck']}")
    elif pipes and pipes[pipe := max(pipes, key=pipes.__getitem__)] >= _SMALLEST_PIPE_MOVE:
        name = pipe.removeprefix("pipe_").replace("mte", "MTE")
        parts.append(f"the {name} pipe's use went from {before[pipe]:.0%} to {after[pipe]:.0%}")
    text = " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
    return f"{text[0].upper()}{text[1:]}." if text else ""
