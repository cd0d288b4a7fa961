"""What one window counts. The sampler rotates through any sequence of passes, however it was chosen."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fleetprof.pmu.planning import GROUPS, plan_groups, plan_passes
from fleetprof.sampling.rules import InvalidSettingError

# The names of torch_npu's AiCMetrics that every release has.
ROTATED_GROUPS = tuple(group for group in GROUPS if group != "MemoryAccess")


@dataclass(frozen=True)
class Pass:
    group: str
    # As a 910B numbers them.
    cube_events: tuple[int, ...]
    vector_events: tuple[int, ...]


def pass_of_group(name: str) -> Pass:
    group = next((group for group in GROUPS if group.lower() == name.strip().lower()), None)
    if group is None:
        raise InvalidSettingError(
            f"{name!r:.80} is not allowed: a metric group is one of {', '.join(GROUPS)}"
        )
    (only,) = plan_passes([group])
    return Pass(group, only.cube_events, only.vector_events)


def passes_for(metrics: Iterable[str]) -> list[Pass]:
    """torch_npu counts whole groups, so each pass is one."""
    return [pass_of_group(group) for group in plan_groups(metrics)]


def pass_with_events(events: Sequence[int]) -> Pass:
    """torch_npu takes no list of events, so one of its groups has to hold them all."""
    for each in passes_for(GROUPS):
        if set(events) <= {*each.cube_events, *each.vector_events}:
            return each
    raise InvalidSettingError(
        f"{','.join(map(hex, events))!r} is not allowed: torch_npu counts whole metric groups, "
        "and no one group has all of these events"
    )
