"""Gives each execution in a db its PMU metrics, as op_summary shows them."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl

from fleetprof.errors import BadInputError
from fleetprof.records.kinds import MAX_METRICS
from fleetprof.sources.context import Context
from fleetprof.sources.database import Database
from fleetprof.sources.derived_metrics import derived_metrics
from fleetprof.sources.facts import Facts
from fleetprof.sources.pmu_names import metric_in_header, shown_metrics


def with_metrics(
    kernels: pl.DataFrame, db: Database, strings: pl.DataFrame, facts: Facts, path: Path, context: Context
) -> tuple[pl.DataFrame, list[str]]:
    """The kernels with a column a metric, and those columns' names."""
    samples = _samples_by_metric(db, strings)

    def columns() -> Iterator[tuple[str, pl.Series, pl.Series]]:
        for name, column in shown_metrics(list(samples)).items():
            ids, values = pl.concat(samples.pop(name), rechunk=True)
            yield column, ids, values / 1000 if column.endswith("(us)") else values

    return with_samples(kernels, columns(), facts, path, context)


def with_samples(
    kernels: pl.DataFrame,
    samples: Iterable[tuple[str, pl.Series, pl.Series]],
    facts: Facts,
    path: Path,
    context: Context,
) -> tuple[pl.DataFrame, list[str]]:
    """As `with_metrics`, from each metric's column name, and its rows' kernel `id` and value."""
    columns, unpaired = {}, 0
    paired_ids = places = None
    for column, ids, values in samples:
        # As a rule every metric lists the same tasks in the same order, so one pairing serves them all.
        if paired_ids is None or places is None or not paired_ids.equals(ids):
            paired_ids = ids
            places, left_out = _pair(kernels, ids)
            unpaired = max(unpaired, left_out)
        columns[column] = values.gather(places)
    if unpaired:
        context.note(
            path,
            f"{unpaired:,} executions get no PMU: their task has more or fewer PMU rows than executions, "
            "and the db does not say which is whose",
        )
    columns |= _derived(kernels, columns, facts)
    return kernels.with_columns(**columns), list(columns)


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


def _derived(kernels: pl.DataFrame, columns: dict[str, pl.Series], facts: Facts) -> dict[str, pl.Series]:
    rates = None
    if facts.cube_cycles_per_us:
        rates = kernels["device"].replace_strict(facts.cube_cycles_per_us, default=None).to_numpy()
    needed = {
        name: values.to_numpy() for name, values in columns.items() if name.endswith(("ratio", "cycles"))
    }
    derived = derived_metrics(needed, (kernels["end_ns"] - kernels["start_ns"]).to_numpy(), rates)
    return {name: pl.Series(values, nan_to_null=True) for name, values in derived.items()}
