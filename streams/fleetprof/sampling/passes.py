"""What one window counts. The sampler rotates through any sequence of passes, however it was chosen."""

from collections.abc import Sequence
from dataclasses import dataclass

from fleetprof.sampling.rules import InvalidSettingError
from fleetprof.sources.raw.formulas import metric_groups

# The names of torch_npu's AiCMetrics that every release has.
ROTATED_GROUPS = (
    "PipeUtilization",
    "ArithmeticUtilization",
    "Memory",
    "MemoryL0",
    "MemoryUB",
    "ResourceConflictRatio",
    "L2Cache",
)
GROUPS = (*ROTATED_GROUPS, "MemoryAccess")


@dataclass(frozen=True)
class Pass:
    group: str
    # As a 910B numbers them.
    cube_events: tuple[int, ...]
    vector_events: tuple[int, ...]


def _events(group: str) -> tuple[int, ...]:
    formulas = metric_groups("Ascend910B")[group].values()
    return tuple(sorted({event for formula in formulas for event in formula.events}))


def pass_of_group(name: str) -> Pass:
    group = next((group for group in GROUPS if group.lower() == name.strip().lower()), None)
    if group is None:
        raise InvalidSettingError(
            f"{name!r:.80} is not allowed: a metric group is one of {', '.join(GROUPS)}"
        )
    on_cube = "PipeUtilizationExct" if group == "PipeUtilization" else group
    return Pass(group, _events(on_cube), _events(group))


def pass_with_events(events: Sequence[int]) -> Pass:
    """torch_npu takes no list of events, so one of its groups has to hold them all."""
    for each in map(pass_of_group, GROUPS):
        if set(events) <= {*each.cube_events, *each.vector_events}:
            return each
    raise InvalidSettingError(
        f"{','.join(map(hex, events))!r} is not allowed: torch_npu counts whole metric groups, "
        "and no one group has all of these events"
    )
