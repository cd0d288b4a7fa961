"""The metrics that profiles keep. There are only so many, whatever names records bring."""

import re
from dataclasses import dataclass
from typing import Literal

from fleetprof.pmu.formulas import metric_groups

Unit = Literal["ratio", "percent", "bandwidth", "count"]


@dataclass(frozen=True)
class Core:
    """A kind of core. Chips that have only one kind put no prefix on their columns."""

    name: str
    # Whose formulas its raw counters take.
    chip: str
    # How many a device has.
    fewest: int
    most: int


CUBE = Core("aic", "Ascend910B", 20, 24)
VECTOR = Core("aiv", "Ascend910B", 40, 48)
SOLE = Core("core", "Ascend310P", 1, 8)
CORES = (CUBE, VECTOR, SOLE)

# By msprof's name, each with ours.
PIPES = {"mac": "cube", "vec": "vector"} | {p: p for p in ("scalar", "mte1", "mte2", "mte3", "fixpipe")}

CYCLES, TIME, FREQUENCY = "total_cycles", "time", "frequency"
# These are of the task, and not of a kind of core.
CUBE_UTILIZATION = "cube_utilization_percent"
BLOCKS, CLOCK, PROFILER_CLOCK = "blocks", "clock_mhz", "profiler_clock_mhz"
CYCLES_PER_CALL = "cycles_per_call"
WARM_UP = "warm_up"

_UNIT_OF_KIND: dict[str, Unit] = {
    "ratio": "ratio",
    "rate": "ratio",
    "bandwidth": "bandwidth",
    "count": "count",
}
_OTHER_SPELLINGS = {
    **{f"cube_{part}": f"mac_{part}" for part in ("ratio", "fp16_ratio", "int8_ratio")},
    "vec_fops": "vector_fops",
    "aicore_time": TIME,
    "total_time": TIME,
    "l2_cache_hit_rate": "total_hit_rate",
}


def plain_name(column: str) -> str:
    """A metric's one name, given that of any release less its prefix."""
    name = re.sub(r"\(.*", "", column).replace("_exe_", "_").strip().lower()
    return _OTHER_SPELLINGS.get(name, name)


UNITS: dict[str, Unit] = {
    plain_name(name): _UNIT_OF_KIND[formula.kind]
    for group in metric_groups(CUBE.chip).values()
    for name, formula in group.items()
    if formula.kind != "time"
}
# Only `msprof op` gives these, and ready-made.
UNITS |= dict.fromkeys((f"{pipe}_wait_ratio" for pipe in ("cube", "vec", "mte1", "mte2", "mte3")), "ratio")
UNITS |= dict.fromkeys(("vec_int16_ratio", "vec_mte_cflt_ratio"), "ratio")
UNITS |= dict.fromkeys(("gm_to_ub_bw", "ub_to_gm_bw"), "bandwidth")
UNITS |= dict.fromkeys((f"{way}_hit_rate" for way in ("read", "write", "total")), "percent")
