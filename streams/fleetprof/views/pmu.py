"""What the hardware counters say about each signature."""

import polars as pl

from fleetprof.engine.pmu_sums import merge_pmu
from fleetprof.records.results import SIGNATURE
from fleetprof.views.cells import device_columns, text
from fleetprof.views.view import DEVICE, Selection, View


def pmu(selection: Selection, quantiles: bool) -> View:
    data = (
        merge_pmu(selection.by_device("pmu"), [*DEVICE, *SIGNATURE])
        .sort(*DEVICE, *SIGNATURE, "metrics")
        .collect()
    )
    cells = device_columns(data) | {"OP Type": text("op_type"), "Count": pl.col("count")}
    return View("PMU", data, cells, cells)
