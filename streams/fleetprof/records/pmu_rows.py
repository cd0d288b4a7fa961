"""The columns of a `pmu` result row, beside its origin, window and signature."""

from typing import Any

import polars as pl

PMU_COLUMNS: dict[str, Any] = {"metrics": pl.String, "count": pl.Int64, "total_ns": pl.Int64}
