"""A finished capture's task table, one row an execution, turned into records."""

import polars as pl

from fleetprof.records.columns import Records
from fleetprof.records.kinds import COMMUNICATION, KEY_COLUMNS, NO_ID, TASK_INFO


def records_from_task_table(
    table: pl.DataFrame, metrics: list[str], descriptions: pl.DataFrame | None = None
) -> Records:
    """Records that give each row its own key, so that `Recording.order_matters` may be false.

    `table` holds `start_ns`, `end_ns` and what is known of the `task_info` and `communication` fields.
    - A row with `communication` true is a communication op.
    - A row with a null `op_name` is an execution whose task info is missing.
    - Without `stream` or `task`, the stream is NO_ID and the task a row number.
    - `metrics` names the PMU columns, as msprof's CSV does; a row that is null in all of them has no PMU.
      A reader that has them row by row passes one list column, `values`, in their place.
    - A `batch` promises that no two rows have the same key.
    - With `descriptions`, the distinct shared fields are there, and the table has their row numbers in
      `shared` (null where the task info is missing).
    """
    blanks = {"communication": pl.Boolean, "stream": pl.UInt32, "task": pl.UInt32, "context": pl.UInt32}
    table = table.with_columns(pl.lit(None, dtype).alias(n) for n, dtype in blanks.items() if n not in table)
    if not table["start_ns"].is_sorted():
        table = table.sort("start_ns", maintain_order=True)
    table = table.with_row_index("order")

    is_communication = pl.col("communication").fill_null(False)
    keyed = pl.col("stream").is_not_null() & pl.col("task").is_not_null()
    tasks = table.filter(~is_communication).with_columns(
        stream=pl.when(keyed).then("stream").otherwise(NO_ID),
        task=pl.when(keyed).then("task").otherwise("order"),
        reusable=False,
    )
    if "batch" not in tasks:
        # Exports have no batch id, and replays repeat a key. The row's repeat number stands in for both.
        packed = pl.struct("stream", "task", "context").hash()
        tasks = tasks.with_columns(batch=pl.int_range(pl.len(), dtype=pl.UInt32).over(packed))

    def fields(rows: pl.DataFrame, names: list[str]) -> pl.DataFrame:
        return rows.select("order", *(name for name in names if name in rows))

    described = pl.col("op_name" if descriptions is None else "shared").is_not_null()
    tables = {
        "task_info": fields(tasks, [*(spec.name for spec in TASK_INFO.fields), "shared"]).filter(described),
        "task": fields(tasks, [*KEY_COLUMNS, "start_ns", "end_ns"]),
        "communication": fields(table.filter(is_communication), [spec.name for spec in COMMUNICATION.fields]),
    }
    shared = {} if descriptions is None else {"task_info": descriptions}
    if metrics:
        if "values" in tasks:
            values, measured = pl.col("values"), tasks.drop_nulls("values")
        else:
            values = pl.concat_arr(pl.col(name).cast(pl.Float64) for name in metrics).arr.to_list()
            measured = tasks.filter(pl.any_horizontal(pl.col(name).is_not_null() for name in metrics))
        tables["pmu"] = measured.select(
            "order", *KEY_COLUMNS, "end_ns", values=values, shared=pl.lit(0, pl.UInt32)
        )
        shared["pmu"] = pl.DataFrame({"metrics": [",".join(metrics)]})
    return Records.of(shared, **tables)
