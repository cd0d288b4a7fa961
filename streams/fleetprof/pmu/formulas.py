"""The formula of every PMU metric, in one table. Names are those of the unified db, less `aic_` or `aiv_`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

import numpy as np

from fleetprof.engine.arrays import Array


@dataclass(frozen=True)
class Formula:
    """A weighted sum of counters, which `kind` then scales.

    - `count` is the sum itself.
    - `ratio` divides it by the cycles, and `time` is that share of the task's time on the cores, in us.
    - `rate` divides it by the counter of the event `per`.
    - `bandwidth` takes it as bits, and gives GB/s at the nominal frequency.
    """

    kind: Literal["count", "ratio", "time", "rate", "bandwidth"]
    # By event number.
    weights: dict[int, float]
    per: int | None = None

    @property
    def events(self) -> set[int]:
        return {*self.weights, *([] if self.per is None else [self.per])}


@dataclass
class Counted:
    """What one kind of core counted, summed over each task's blocks."""

    cycles: Array
    counters: Mapping[int, Array]
    time_us: Array
    nominal_mhz: float
    _ratios: dict[tuple[tuple[int, float], ...], Array] = field(default_factory=dict)

    def value(self, formula: Formula) -> Array:
        if formula.kind == "count":
            return self._sum(formula)
        if formula.per is not None:
            return quotient(self._sum(formula), self.counters[formula.per])
        if (key := tuple(formula.weights.items())) not in self._ratios:
            self._ratios[key] = quotient(self._sum(formula), self.cycles)
        if formula.kind == "bandwidth":
            return self._ratios[key] * (self.nominal_mhz * 10**6 / 2**33)
        return self._ratios[key] * self.time_us if formula.kind == "time" else self._ratios[key]

    def _sum(self, formula: Formula) -> Array:
        first, *rest = (
            self.counters[e] if w == 1 else self.counters[e] * w for e, w in formula.weights.items()
        )
        return sum(rest, first)


def quotient(above: Array, below: Array | float) -> Array:
    """0 where the divisor is."""
    return np.asarray(above / np.where(below == 0, np.inf, below))


def core_time_us(cycles: Array, blocks: Array, cores: int, mhz: Array | float) -> Array:
    """Blocks beyond the number of cores run in further waves."""
    waves = np.ceil(blocks / cores) if cores else 0
    return np.asarray(quotient(quotient(cycles, mhz), blocks) * waves)


def _ratio(*events: int) -> Formula:
    return Formula("ratio", dict.fromkeys(events, 1))


def _pipes(infix: str = "", **pipes: tuple[int, ...]) -> dict[str, Formula]:
    kinds: tuple[Literal["time", "ratio"], ...] = ("time", "ratio")
    return {
        f"{pipe}{infix}_{kind}": Formula(kind, dict.fromkeys(events, 1))
        for pipe, events in pipes.items()
        for kind in kinds
    }


def _memory(name: str, read: tuple[int, int], write: tuple[int, int], of: str = "") -> dict[str, Formula]:
    """Each way is an event, and the bits that it stands for."""
    ways = {"read": read, "write": write}
    return {
        f"{name}_{way}_bw{of}": Formula("bandwidth", {event: bits}) for way, (event, bits) in ways.items()
    }


@cache
def metric_groups(chip: str) -> dict[str, dict[str, Formula]]:
    """For each value of sample.json's `ai_core_metrics` or `aiv_metrics`, its metrics in msprof's order."""
    a2 = chip == "Ascend910B"
    icache = {"icache_miss_rate": Formula("rate", {0x55: 1}, per=0x54)}
    cube_bits = 8192 if a2 else 2048
    caches = ("write", "r0_read", "r1_read")
    outcomes = [f"{cache}_cache_{outcome}" for cache in caches for outcome in ("hit", "miss_allocate")]
    return {
        "PipeUtilization": _pipes(
            vec=(0x8,), mac=(0xA,), scalar=(0x9,), mte1=(0xB,), mte2=(0xC,), mte3=(0xD,)
        )
        | icache,
        "PipeUtilizationExct": _pipes(mac=(0x416, 0x417), scalar=(0x9,), mte1=(0x302,), mte2=(0xC,))
        | _pipes(fixpipe=(0x303,))
        | icache,
        "PipelineExecuteUtilization": _pipes("_exe", vec=(0x12C,), mac=(0x49, 0x4A), scalar=(0x9,))
        | _pipes("_exe", mte1=(0x302,), mte2=(0xC,), mte3=(0xD,), fixpipe=(0x303,)),
        "ArithmeticUtilization": {
            "mac_fp16_ratio": _ratio(0x49),
            "mac_int8_ratio": _ratio(0x4A),
            "vec_fp32_ratio": _ratio(0x4B),
            "vec_fp16_ratio": _ratio(0x4C, 0x4D),
            "vec_int32_ratio": _ratio(0x4E),
            "vec_misc_ratio": _ratio(0x4F),
            "cube_fops": Formula("count", {0x49: 8192, 0x4A: 16384}),
            "vector_fops": Formula(
                "count", {0x4C: 128, 0x4D: 64, 0x4B: 64, 0x4E: 64 if a2 else 16, 0x4F: 32 if a2 else 16}
            ),
        },
        "Memory": _memory("ub", (0x15, 1024), (0x16, 1024))
        | _memory("l1", (0x31, 4096), (0x32, 1024 if a2 else 2048))
        | _memory("l2", (0xF, 2048), (0x10, 2048))
        | _memory("main_mem", (0x12, 64), (0x13, 64)),
        "MemoryL0": _memory("l0a", (0x1B, 4096), (0x1C, 4096))
        | _memory("l0b", (0x21, 4096 if a2 else 2048), (0x22, 2048))
        | _memory("l0c", (0x27, 2048), (0x29, 2048))
        | _memory("l0c", (0x28, cube_bits), (0x2A, cube_bits), "_cube"),
        "MemoryUB": _memory("ub", (0x3D, 128), (0x3E, 128), "_mte")
        | _memory("ub", (0x43, 256), (0x44, 256), "_vector")
        | _memory("ub", (0x37, 128), (0x38, 128), "_scalar"),
        "ResourceConflictRatio": {
            "vec_bankgroup_cflt_ratio": _ratio(0x64),
            "vec_bank_cflt_ratio": _ratio(0x65),
            "vec_resc_cflt_ratio": _ratio(0x66),
        },
        "L2Cache": {name: Formula("count", {0x500 + 2 * place: 1}) for place, name in enumerate(outcomes)},
        "MemoryAccess": {
            "read_main_memory_datas": Formula("count", {0x50D: 1 / 8, 0x50E: 1 / 8}),
            "write_main_memory_datas": Formula("count", {0x50C: 1 / 8}),
            "GM_to_L1_datas": Formula("count", {0x32: 1 / 4, 0x206: -1 / 4}),
            "L0C_to_L1_datas": Formula("count", {0x206: 1 / 8}),
            "L0C_to_GM_datas": Formula("count", {0x20C: 1 / 8, 0x206: -1 / 8}),
            "GM_to_UB_datas": Formula("count", {0x3E: 1 / 8}),
            "UB_to_GM_datas": Formula("count", {0x3D: 1 / 8}),
        },
    }
