"""Gives each execution in a unified db its PMU metrics, as op_summary shows them."""

from pathlib import Path

import polars as pl

from fleetprof.errors import BadInputError
from fleetprof.records.kinds import MAX_METRICS
from fleetprof.sources.context import Context
from fleetprof.sources.database import Database
from fleetprof.sources.facts import Facts
from fleetprof.sources.pmu_names import CUBE_UTILIZATION, metric_in_header, shown_metrics


def with_metrics(
    kernels: pl.DataFrame, db: Database, strings: pl.DataFrame, facts: Facts, path: Path, context: Context
) -> tuple[pl.DataFrame, list[str]]:
    """The kernels with a column a metric, and those columns' names."""
    samples = _samples_by_metric(db, strings)
    columns, unpaired = {}, 0
    ids = places = None
    for name, column in shown_metrics(list(samples)).items():
        rows = pl.concat(samples.pop(name), rechunk=True)
        # As a rule every metric lists the same tasks in the same order, so one pairing serves them all.
        if ids is None or places is None or not ids.equals(rows["globalTaskId"]):
            ids = rows["globalTaskId"]
            places, left_out = _pair(kernels, ids)
            unpaired = max(unpaired, left_out)
        values = rows["value"].gather(places)
        columns[column] = values / 1000 if column.endswith("(us)") else values
    if unpaired:
        context.note(
            path,
            f"{unpaired:,} executions get no PMU: their task has more or fewer PMU rows than executions, "
            "and the db does not say which is whose",
        )
    derived = _derived(list(columns), facts)
    return kernels.with_columns(**columns).with_columns(**derived), [*columns, *derived]


def _samples_by_metric(db: Database, strings: pl.DataFrame) -> dict[str, list[pl.DataFrame]]:
    parts: dict[int, list[pl.DataFrame]] = {}
    for batch in db.batches("TASK_PMU_INFO", {"globalTaskId": int, "name": int, "value": float}):
        for (name,), rows in batch.partition_by("name", include_key=False, as_dict=True).items():
            parts.setdefault(name, []).append(rows)
        if len(parts) >= MAX_METRICS - 1:
            raise BadInputError(f"TASK_PMU_INFO has over {MAX_METRICS - 2} metrics")
    names = dict(strings.filter(pl.col("id").is_in(list(parts))).iter_rows())
    return {name: rows for key, rows in parts.items() if (name := metric_in_header(names.get(key, "")))}


def _pair(kernels: pl.DataFrame, ids: pl.Series) -> tuple[pl.Series, int]:
    """For each kernel the place of its PMU row among `ids`, and how many cannot be paired.

    PMU rows have no time. The n-th is the n-th execution's only where their counts agree.
    """

    def numbered(rows: pl.DataFrame, order: list[str]) -> pl.DataFrame:
        place, task = pl.int_range(pl.len(), dtype=pl.UInt32), pl.col("id")
        first = pl.when(task.ne_missing(task.shift())).then(place).forward_fill()
        last = pl.when(task.ne_missing(task.shift(-1))).then(place).backward_fill()
        return rows.sort("id", *order).with_columns(nth=place - first, of=last - first)

    executions = numbered(kernels.select("id", "start_ns").with_row_index("row"), ["start_ns"])
    samples = numbered(ids.to_frame("id").with_row_index("place"), ["place"])
    paired = executions.join(samples, on=["id", "nth", "of"], how="left").sort("row")
    unpaired = paired.filter(pl.col("place").is_null()).join(samples, on="id", how="semi")
    return paired["place"], unpaired.height


def _derived(metrics: list[str], facts: Facts) -> dict[str, pl.Expr]:
    derived: dict[str, pl.Expr] = {}
    for infix in ("", "_exe"):
        names = [f"{pipe}{infix}_ratio" for pipe in ("mte2", "mac", "vec")]
        if set(names) <= set(metrics):
            moving, mac, vec = (pl.col(name).round(3, "half_away_from_zero") for name in names)
            derived["memory_bound"] = pl.when(mac > 0, vec > 0).then(moving / pl.max_horizontal(mac, vec))
    for side in ("", "aic_"):
        if facts.cube_cycles_per_us and {f"{side}mac_ratio", f"{side}total_cycles"} <= set(metrics):
            rate = pl.col("device").replace_strict(facts.cube_cycles_per_us, default=None)
            busy_us = pl.col(f"{side}total_cycles") / rate
            duration_us = (pl.col("end_ns") - pl.col("start_ns")) / 1000
            share = pl.when(duration_us > 0).then(100 * busy_us / duration_us).otherwise(busy_us * 0)
            derived[CUBE_UTILIZATION] = share
    return derived
