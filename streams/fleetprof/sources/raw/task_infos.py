"""Turns the distinct descriptions from numbers into the fields of a task info."""

import polars as pl

from fleetprof.records.kinds import NA
from fleetprof.sources.executions import DESCRIPTION_FIELDS, tidied
from fleetprof.sources.raw.dictionaries import Dictionaries
from fleetprof.sources.raw.ops import TASK_TYPES
from fleetprof.sources.raw.remarks import Remarks
from fleetprof.wording import plural


def spelled_out(
    numbers: pl.DataFrame, tensors: pl.DataFrame, texts: Dictionaries, level0: bool, remarks: Remarks
) -> pl.DataFrame:
    def word(column: str, *words: str) -> pl.Expr:
        return pl.col(column).replace_strict(dict(enumerate(words)), default=NA, return_dtype=pl.String)

    names = numbers["name"].filter(numbers["name"] != 0).unique()
    if unknown := len(names.filter(~texts.knows(names))):
        remarks.gaps.add(f"the host's dictionary lacks {plural(unknown, 'op name')}, shown as numbers")
    rows = numbers.join(tensors.unique("tensors"), on="tensors", how="left", maintain_order="left")
    rows = rows.with_columns(
        op_name=texts.text(pl.col("name")),
        op_type=pl.lit(NA) if level0 else texts.text(pl.col("op_type")),
        task_type=word("task_type", *TASK_TYPES),
        op_state=word("state", "static", "dynamic"),
        hf32=word("hf32", "NO", "YES"),
        block_num=pl.col("blocks").cast(pl.UInt32),
        mix_block_num=pl.col("blocks").cast(pl.UInt32) * pl.col("ratio"),
    )
    return tidied(rows.select(DESCRIPTION_FIELDS))
