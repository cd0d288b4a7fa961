"""The PMU columns that op_summary works out from its others, and the formulas of those."""

from collections.abc import Mapping

import numpy as np

from fleetprof.engine.arrays import Array
from fleetprof.pmu.formulas import quotient
from fleetprof.sources.pmu_names import CUBE_UTILIZATION


def derived_metrics(
    metrics: Mapping[str, Array], duration_ns: Array, cube_cycles_per_us: Array | float | None
) -> dict[str, Array]:
    """The columns that op_summary works out from its other PMU columns, where it has those."""
    derived = {}
    for infix in ("", "_exe"):
        names = [f"{pipe}{infix}_ratio" for pipe in ("mte2", "mac", "vec")]
        if set(names) <= set(metrics):
            moving, mac, vec = (metrics[name].round(3) for name in names)
            derived["memory_bound"] = quotient(moving, np.maximum(mac, vec))
    for side in ("", "aic_"):
        if cube_cycles_per_us is not None and {f"{side}mac_ratio", f"{side}total_cycles"} <= set(metrics):
            busy_us = metrics[f"{side}total_cycles"] / cube_cycles_per_us
            derived[CUBE_UTILIZATION] = quotient(100 * busy_us, duration_ns / 1000)
    return derived
