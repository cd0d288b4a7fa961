"""Running totals for /metrics, kept inside a budget of series."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from fleetprof.engine.merging import DURATION_SUMS
from fleetprof.records.results import ROW_SCHEMAS, Results
from fleetprof.server.memory_series import add_memory, count_series, memory_rows
from fleetprof.views.rules import COUNTED, HOST_OR_RUN, KERNEL, OP_TYPE_OR_NAME

# With the series of `serve` and of the recording rules, a fleet then stays under 200,000.
DEFAULT_BUDGET = 190_000
# Long enough for several scrapes to see a capture whose session ends at once.
EXPIRY_SECONDS = 900
OTHER = "other"

DEVICE = ("host", "device", "workload")
WORKLOAD = ("workload",)
DEVICE_TOTALS = ("tasks", "task_ns", "communication_ns", "busy_ns", "lost")
OP = ("op_type", "task_type")

_DEVICES_SHARE = 0.8
# Of what the devices' totals leave. Ops get the rest, and all that memory does not use.
_MEMORY_SHARE = 0.25
# The totals, when the device was last heard from, and its info.
_SERIES_A_DEVICE = len(DEVICE_TOTALS) + 2
# Min and max are given only while a group has room for this many ops with them.
_OPS_WITH_EXTREMES = 16
_LONGEST_LABEL = 200
# An op must take many times the time of one that has a series before it takes that one's place.
_WEIGHT_KEPT = 0.9


@dataclass(frozen=True)
class Series:
    """One lane's share. A new value replaces it at each commit, so that a scrape needs no lock."""

    devices: pl.DataFrame
    device_ops: pl.DataFrame
    memory: pl.DataFrame

    @classmethod
    def empty(cls) -> "Series":
        return cls(_device_totals({}, 0), no_ops(DEVICE), memory_rows(_labelled({}, "memory"), DEVICE, 0))

    def has_expired(self, now: float) -> bool:
        return any(_fresh(rows, now).height < rows.height for rows in (self.devices, self.memory))

    def updated(self, results: Results, now: float, budget: int) -> "Series":
        room = int(budget * _DEVICES_SHARE)
        devices = _fresh(pl.concat([self.devices, _device_totals(results, now)]), now)
        devices = _fold_devices(add_devices(devices), most=max(room // (_SERIES_A_DEVICE + 2), 1))
        named = devices.filter(pl.col("host") != OTHER).select(DEVICE)
        old, new = (
            ops.join(named, DEVICE, "semi") for ops in (self.device_ops, op_rows(results, DEVICE, now))
        )
        room -= _SERIES_A_DEVICE * devices.height
        measured = memory_rows(_labelled(results, "memory"), DEVICE, now)
        memory = add_memory(_fresh(self.memory, now), measured, DEVICE, int(room * _MEMORY_SHARE))
        return Series(devices, add_ops(old, new, DEVICE, now, room - count_series(memory)), memory)


def workload_budget(budget: int) -> int:
    return budget - int(budget * _DEVICES_SHARE)


def _labelled(results: Results, kind: str) -> pl.LazyFrame:
    rows = results[kind].lazy() if kind in results else pl.LazyFrame(schema=ROW_SCHEMAS[kind])
    return rows.with_columns(host=HOST_OR_RUN, device=pl.col("device").cast(pl.String))


def _fresh(rows: pl.DataFrame, now: float) -> pl.DataFrame:
    return rows.filter(pl.col("seen") > now - EXPIRY_SECONDS)


def _device_totals(results: Results, now: float) -> pl.DataFrame:
    tally = _labelled(results, "tally").drop_nulls("source")
    parts = [
        _labelled(results, "op").filter(COUNTED).select(*DEVICE, tasks="count", task_ns="total_ns"),
        _labelled(results, "communication").select(*DEVICE, communication_ns="total_ns"),
        _labelled(results, "busy").select(*DEVICE, "busy_ns"),
        tally.filter(pl.col("outcome") == "lost").select(*DEVICE, lost="count"),
    ]
    parts.append(
        _labelled(results, "session").select(
            *DEVICE, about=pl.struct("chip", "rank", "labels").struct.json_encode()
        )
    )
    return add_devices(pl.concat(parts, how="diagonal").with_columns(seen=float(now)).collect())


def add_devices(rows: pl.DataFrame) -> pl.DataFrame:
    latest = pl.col("about").drop_nulls().last()
    return rows.group_by(DEVICE, maintain_order=True).agg(pl.sum(*DEVICE_TOTALS), pl.max("seen"), latest)


def _fold_devices(devices: pl.DataFrame, most: int) -> pl.DataFrame:
    """The devices that came last share one set of series."""
    if devices.height <= most:
        return devices
    named = (pl.col("host") != OTHER).cum_sum() < most
    return add_devices(
        devices.with_columns(pl.when(named).then(name).otherwise(pl.lit(OTHER)) for name in DEVICE)
    )


def no_ops(group: Sequence[str]) -> pl.DataFrame:
    return op_rows({}, group, 0)


def op_rows(results: Results, group: Sequence[str], now: float) -> pl.DataFrame:
    return (
        _labelled(results, "op")
        .filter(KERNEL)
        .with_columns(op_type=OP_TYPE_OR_NAME.str.head(_LONGEST_LABEL))
        .group_by(*group, *OP)
        .agg(DURATION_SUMS)
        .with_columns(weight=pl.col("total_ns").cast(pl.Float64), seen=float(now), extremes=True)
        .collect()
    )


def add_ops(
    old: pl.DataFrame, new: pl.DataFrame, group: Sequence[str], now: float, budget: int
) -> pl.DataFrame:
    """Adds new time to the ops that have room. The rest goes to `other`, which therefore never falls."""
    keys, is_other = [*group, *OP], (pl.col("op_type") == OTHER) & (pl.col("task_type") == OTHER)
    old = _fresh(old, now).with_columns(pl.col("weight") * _WEIGHT_KEPT)
    both = pl.concat([old.with_columns(is_new=False), new.with_columns(is_new=True)])
    if both.is_empty():
        return old
    series_a_group = budget // both.n_unique(list(group))
    extremes = series_a_group >= 4 * _OPS_WITH_EXTREMES
    room = series_a_group // (4 if extremes else 2)
    if room == 0:
        return old.clear()
    if both.group_by(group).len()["len"].max() >= room:  # type: ignore[operator]
        weights = both.filter(~is_other).group_by(keys).agg(pl.sum("weight"))
        ranked = weights.select(
            *keys, kept=pl.col("weight").rank("ordinal", descending=True).over(group) < room
        )
        both = both.join(ranked, keys, "left").filter(pl.col("kept") | pl.col("is_new") | is_other)
        both = both.with_columns(pl.when("kept").then(name).otherwise(pl.lit(OTHER)) for name in OP)
    return (
        both.group_by(keys)
        .agg(*DURATION_SUMS, pl.sum("weight"), pl.max("seen"))
        .with_columns(extremes=extremes)
    )
