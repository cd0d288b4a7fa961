"""msprof's rules on which tasks count where."""

import polars as pl

from fleetprof.records.kinds import NA
from fleetprof.records.session import UNKNOWN_HOST

_TASK_TYPE = pl.col("task_type")

# Part of a device's total op time.
COUNTED = ~_TASK_TYPE.is_in(["COMMUNICATION", "HCCL", "HCCL_AI_CPU"])
# Counted and not mere bookkeeping. Of these, op_statistic prints the ones that have an op type.
KERNEL = COUNTED & ~_TASK_TYPE.is_in(["WRITE_BACK", "INVALID"])
TYPED = pl.col("op_type") != NA
IN_SUMMARY = KERNEL | (
    _TASK_TYPE.is_in(["COMMUNICATION", "HCCL"]) & pl.col("op_name").str.ends_with("AivKernel")
)

OP_TYPE_OR_NAME = pl.when(TYPED).then("op_type").otherwise(pl.col("op_name").fill_null(NA))
# Two captures that name no host may come from different machines.
HOST_OR_RUN = (
    pl.when(pl.col("host") == UNKNOWN_HOST)
    .then(pl.format("{}-{}", "host", pl.col("session").str.head(8)))
    .otherwise("host")
)
