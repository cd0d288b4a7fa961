"""The table of executions that each reader of a finished capture builds, and the checks on it."""

from dataclasses import dataclass, field, replace

import polars as pl

from fleetprof.records.kinds import COMMUNICATION, KEY_COLUMNS, NA, NO_ID, SOURCE_FIELDS, TASK, TASK_INFO
from fleetprof.records.rules import field_faults, record_faults, split_faulty
from fleetprof.sources.context import RowProblems

DESCRIPTION_FIELDS = [spec.name for spec in TASK_INFO.shared_fields]
# Stands where a text had bytes that are not UTF-8.
UNDECODABLE = "\ufffd"


@dataclass
class Executions:
    """`rows` and `descriptions` as `records_from_task_table` takes them. `rows` may also have `device`."""

    rows: pl.DataFrame
    descriptions: pl.DataFrame
    metrics: list[str] = field(default_factory=list)
    rounded_starts: bool = False


def optional_id(name: str) -> pl.Expr:
    """Some releases write -1 for no model or no context."""
    return pl.col(name).replace(-1, NO_ID)


def tidied(descriptions: pl.DataFrame) -> pl.DataFrame:
    """One spelling, whatever release or spreadsheet wrote the task infos."""

    def text(name: str) -> pl.Expr:
        cell = pl.col(name).cast(pl.String).str.strip_chars()
        cell = pl.when(~cell.str.to_uppercase().is_in(["", NA])).then(cell).otherwise(pl.lit(NA))
        if name == "task_type":
            return cell.str.to_uppercase().replace("HCCL", "COMMUNICATION").alias(name)
        return (cell.str.strip_chars('"') if name.endswith("_shapes") else cell).alias(name)

    numbers = {"model_id", "block_num", "mix_block_num"}
    return descriptions.with_columns(text(name) for name in descriptions.columns if name not in numbers)


def _undecodable(table: pl.DataFrame) -> dict[str, pl.Expr]:
    texts = [name for name, dtype in table.schema.items() if dtype == pl.String]
    return {f"`{name}` is not UTF-8": pl.col(name).str.contains(UNDECODABLE, literal=True) for name in texts}


def sound_rows(
    rows: pl.DataFrame, descriptions: pl.DataFrame | None, problems: RowProblems, unit: str = "line"
) -> pl.DataFrame:
    """Reports by `number`, and leaves out, the rows that break a rule or point at a description that does.

    Without descriptions, the rows are communication ops.
    """
    faults = field_faults(spec for spec in SOURCE_FIELDS if spec.name in rows)
    if descriptions is None:
        faults |= record_faults(COMMUNICATION, rows.columns) | _undecodable(rows)
    else:
        # A table may leave the key out, and then the row's place stands in for it.
        optional_key = (replace(s, default=None) if s.name in KEY_COLUMNS else s for s in TASK.fields)
        faults |= record_faults(replace(TASK, fields=tuple(optional_key)), rows.columns)
        checks = record_faults(TASK_INFO, descriptions.columns) | _undecodable(descriptions)
        _, wrong = split_faulty(descriptions.with_row_index("shared"), checks)
        for (cause,), group in wrong.group_by("cause", maintain_order=True):
            faults[cause] = pl.col("shared").is_in(group["shared"].implode())
    good, faulty = split_faulty(rows, faults)
    problems.add(faulty, unit)
    return good
