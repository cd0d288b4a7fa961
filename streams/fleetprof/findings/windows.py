"""Turns a workload's stored rows into arrays, a window at a time. Parts of a window are added up first."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from fleetprof.engine.arrays import Array, Columns, starts_run
from fleetprof.findings.labels import release_of
from fleetprof.findings.levels import MATCHED, levels
from fleetprof.findings.roster import Roster
from fleetprof.records.memory_rows import MEASURES
from fleetprof.records.results import WINDOW_NS

_NO_CELLS = Columns.empty(window_ns="i8")


@dataclass
class Rosters:
    devices: Roster
    # Chip, op type, shapes and data types.
    series: Roster
    # The same without data types, since another type is the usual reason for a fallback.
    ops: Roster
    # A device's component, and whether it is allocated or reserved memory.
    gauges: Roster


@dataclass
class Window:
    start_ns: int
    end_ns: int
    # A row for each device that ran kernels: device, source, release, span_ns, busy_ns.
    present: Columns
    # A row for each of those and each series: place (in `present`), series, op, on_cpu, and its levels.
    cells: Columns
    # A row for each gauge: gauge, source, floor, top, capacity.
    memory: Columns
    tick: int = 0

    @property
    def span_ns(self) -> float:
        """How much of the window a device recorded."""
        spans = self.present["span_ns"] if len(self.present) else None
        return max(1.0, float(spans.mean())) if spans is not None else self.end_ns - self.start_ns


def windows(rows: dict[str, pl.DataFrame], sessions: pl.DataFrame, rosters: Rosters) -> Iterator[Window]:
    """`rows` holds kernels under `op`, and `busy` and `memory` rows."""
    present, cells = (
        _kernels(rows["op"], rows["busy"], sessions, rosters) if rows["op"].height else (_NO_CELLS,) * 2
    )
    memory = _memory(rows["memory"], rosters.gauges) if rows["memory"].height else _NO_CELLS
    lengths = (
        pl.concat(rows[kind].select("window_ns", "window_seconds") for kind in ("op", "memory"))
        .group_by("window_ns")
        .agg(pl.max("window_seconds"))
        .sort("window_ns")
    )
    tables = (present, cells, memory)
    edges = [np.searchsorted(table["window_ns"], [*lengths["window_ns"], 2**63 - 1]) for table in tables]
    for number, (start_ns, seconds) in enumerate(lengths.iter_rows()):
        devices, series, gauges = (
            table.take(slice(*at[number : number + 2])) for table, at in zip(tables, edges, strict=True)
        )
        yield Window(start_ns, start_ns + seconds * 10**9, devices, series, gauges)


def _kernels(
    ops: pl.DataFrame, busy: pl.DataFrame, sessions: pl.DataFrame, rosters: Rosters
) -> tuple[Columns, Columns]:
    # Sorted, so that numbers do not depend on the order of the files.
    sources = ops.select("source", "host", "device").unique("source").sort("host", "device", "source")
    sources = sources.join(
        sessions.select("source", "chip", "labels"), "source", "left", maintain_order="left"
    )
    releases = {labels: release_of(labels) for labels in sources["labels"].fill_null("{}").unique()}
    sources = sources.select(
        "source",
        "chip",
        number=rosters.devices.numbers(sources),
        release=pl.col("labels").fill_null("{}").replace_strict(releases, return_dtype=pl.Int64),
    )
    keys = ops.select("source", "window_ns", **MATCHED).join(sources, "source", "left", maintain_order="left")
    series = rosters.series.numbers(keys)
    times = np.sort(ops["window_ns"].unique().to_numpy())
    place = (
        np.searchsorted(times, ops["window_ns"].to_numpy()) * len(rosters.devices) + keys["number"].to_numpy()
    )
    cell_keys, group = np.unique(place * len(rosters.series) + series, return_inverse=True)
    place, series = np.divmod(cell_keys, len(rosters.series))
    shapeless = rosters.series.names["input_shapes"].is_null().to_numpy()
    on_cpu = ops.select(pl.col("count") * (pl.col("task_type") == "AI_CPU")).to_series().to_numpy()
    window_ns, places = times[place // len(rosters.devices)], starts_run(place).cumsum() - 1
    cells = levels(ops, group, shapeless[series]).adding(
        window_ns=window_ns,
        place=places - places[np.searchsorted(window_ns, window_ns)],
        series=series,
        op=rosters.ops.numbers(rosters.series.names)[series],
        on_cpu=np.bincount(group, on_cpu, len(series)),
    )
    return _present(keys, busy), cells


def _present(keys: pl.DataFrame, busy: pl.DataFrame) -> Columns:
    """A device with several sessions in a window goes by the one that ran last."""
    spans = busy.group_by("source", "window_ns").agg(
        pl.max("end_ns"),
        span_ns=pl.max("end_ns") - pl.min("start_ns"),
        busy_ns=pl.when(~pl.col("incomplete").any()).then(pl.sum("busy_ns")),
    )
    present = (
        keys.select("source", "window_ns", "number", "release")
        .unique(["source", "window_ns"])
        .join(spans, ["source", "window_ns"], "left")
        .sort("end_ns", "source")
        .group_by("window_ns", device="number")
        .agg(
            pl.last("source", "release"),
            pl.col("span_ns").fill_null(WINDOW_NS).sum(),
            pl.when(pl.col("busy_ns").is_not_null().all()).then(pl.sum("busy_ns")).cast(pl.Float64),
        )
    )
    return Columns.from_frame(present.sort("window_ns", "device"))


def _memory(rows: pl.DataFrame, gauges: Roster) -> Columns:
    """Follows allocated bytes where they are known, since a caching allocator's reserve says less."""
    known = pl.col("allocated_min_bytes").is_not_null()
    usage = (
        rows.filter(~pl.col("incomplete").fill_null(False))
        .select(
            *("window_ns", "host", "device", "component", "source", "end_ns", "capacity_bytes"),
            measure=pl.when(known).then(pl.lit(MEASURES[0])).otherwise(pl.lit(MEASURES[1])),
            floor=pl.coalesce(f"{measure}_min_bytes" for measure in MEASURES),
            top=pl.max_horizontal(f"{measure}_max_bytes" for measure in MEASURES),
        )
        .drop_nulls("floor")
        .with_columns(capacity=pl.max("capacity_bytes").over("host", "device"))
        .sort("end_ns", "source")
        .group_by("window_ns", "host", "device", "component", "measure")
        .agg(pl.last("source"), pl.min("floor"), pl.max("top", "capacity"))
        .sort("window_ns", "host", "device", "component", "measure")
    )
    numbers: Array = gauges.numbers(usage)
    values = usage.select("window_ns", "source", pl.col("floor", "top", "capacity").cast(pl.Float64))
    return Columns.from_frame(values).adding(gauge=numbers)
