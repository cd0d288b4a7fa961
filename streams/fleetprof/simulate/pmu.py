"""Pipe-utilisation counters under the names of msprof's CSV for the 910B, worked out from durations."""

import numpy as np
import pyarrow as pa

from fleetprof.records.columns import Records
from fleetprof.records.kinds import KEY_COLUMNS, PMU
from fleetprof.simulate.kernels import CUBE_CORES, CYCLES_A_MICROSECOND, VECTOR_CORES, Kernel
from fleetprof.simulate.launches import table
from fleetprof.simulate.program import Floats, Ints, Program
from fleetprof.simulate.timeline import Spans

# For each core kind: its time column, its cores, the task types that use it, and its pipes.
_SIDES = {
    "aic": (
        "aicore_time(us)",
        CUBE_CORES,
        ("AI_CORE", "MIX_AIC"),
        ("mac", "scalar", "mte1", "mte2", "fixpipe"),
    ),
    "aiv": ("aiv_time(us)", VECTOR_CORES, ("AI_VECTOR_CORE", "MIX_AIC"), ("vec", "scalar", "mte2", "mte3")),
}
# The cores run for this share of a task's duration.
_CORE_SHARE = 0.94
_ICACHE_MISS_RATE = 0.012


def _usual_ratios(kernel: Kernel) -> dict[str, float]:
    arithmetic, transfer = kernel.arithmetic_ns / kernel.duration_ns, kernel.transfer_ns / kernel.duration_ns
    return {
        "mac": 0.85 * arithmetic,
        "vec": 0.05 + 0.35 * max(arithmetic, transfer),
        "scalar": 0.6 - 0.45 * max(arithmetic, transfer),
        "mte1": 0.5 * arithmetic,
        "mte2": 0.1 + max(0.8 * transfer, 0.55 * arithmetic),
        "mte3": 0.3 * transfer,
        "fixpipe": 0.05 + 0.2 * arithmetic,
    }


class Counters:
    def __init__(self, program: Program) -> None:
        self._program = program
        ratios = [_usual_ratios(kernel) for kernel in program.kernels]
        self._ratios = {pipe: np.array([each[pipe] for each in ratios]) for pipe in ratios[0]}
        task_types = [kernel.task_type for kernel in program.kernels]
        self._uses = {side: np.isin(task_types, users) for side, (_, _, users, _) in _SIDES.items()}
        self._measured = self._uses["aic"] | self._uses["aiv"]
        names = self._values(np.empty(0, np.int64), np.empty(0))
        self._metrics = pa.record_batch([[",".join(names)]], schema=PMU.shared_schema)

    def add(self, records: Records, tasks: Spans) -> None:
        """Gives counters to the tasks of `records` that ran on an AI core."""
        kernels = self._program.slot_kernel[tasks.places]
        measured = np.flatnonzero(self._measured[kernels])
        duration_ns = (tasks.end_ns - tasks.start_ns)[measured].astype(np.float64)
        values = np.array(list(self._values(kernels[measured], duration_ns).values())).round(3)
        offsets = np.arange(len(measured) + 1, dtype="i4") * len(values)
        rows = records.tables["task"].take(measured)
        records.tables["pmu"] = table(
            PMU,
            **{name: rows[name] for name in (*KEY_COLUMNS, "end_ns", "order")},
            values=pa.ListArray.from_arrays(offsets, values.T.ravel()),
            shared=np.zeros(len(measured), "u4"),
        )
        records.shared["pmu"] = self._metrics

    def _values(self, kernels: Ints, duration_ns: Floats) -> dict[str, np.ndarray]:
        # A slow execution does the same work as any other, and spends the extra time loading.
        haste = self._program.kernel_ns[kernels] / duration_ns
        values: dict[str, np.ndarray] = {}
        for side, (time_column, cores, _, pipes) in _SIDES.items():
            used = self._uses[side][kernels]
            time_us = used * duration_ns * (_CORE_SHARE / 1000)
            values[time_column] = time_us
            values[f"{side}_total_cycles"] = np.rint(time_us * CYCLES_A_MICROSECOND * cores)
            for pipe in pipes:
                usual = self._ratios[pipe][kernels]
                scaled = 1 - (1 - usual) * haste if pipe == "mte2" else usual * haste
                ratio = used * np.clip(scaled, 0, 1)
                values[f"{side}_{pipe}_time(us)"] = time_us * ratio
                values[f"{side}_{pipe}_ratio"] = ratio
            values[f"{side}_icache_miss_rate"] = used * _ICACHE_MISS_RATE
        values["cube_utilization(%)"] = self._uses["aic"][kernels] * (100 * _CORE_SHARE)
        return values
