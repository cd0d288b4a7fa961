import random

import pytest

from fleetprof.pmu.planning import GROUPS, needs_of, plan_groups, plan_passes


@pytest.mark.parametrize("counters", [8, 10])
def test_every_metric_has_all_of_its_events_in_one_pass(counters):
    names, rng = sorted({f"{need.core.name}_{need.metric}" for need in needs_of(GROUPS)}), random.Random(1)
    for size in (1, 3, 10, 30, len(names)):
        wanted = rng.sample(names, size)
        lists = {"aic": [], "aiv": []}
        for each in plan_passes(wanted, counters):
            lists["aic"].append({*each.cube_events})
            lists["aiv"].append({*each.vector_events})
        assert max(map(len, lists["aic"] + lists["aiv"])) <= counters
        assert all(
            any(need.events <= events for events in lists[need.core.name]) for need in needs_of(wanted)
        )


def test_metrics_of_several_groups_share_a_pass_where_events_can_be_chosen():
    wanted = ["aic_mac_ratio", "main_mem_read_bw", "aiv_vec_ratio"]
    (only,) = plan_passes(wanted)
    assert (only.cube_events, only.vector_events) == ((0x12, 0x416, 0x417), (0x8, 0x12))
    assert plan_groups(wanted) == ["PipeUtilization", "Memory"]
    assert [len(plan_passes(["bottleneck", "main_mem_read_bw"], counters)) for counters in (8, 10)] == [2, 1]


def test_an_unknown_metric_is_refused_with_the_nearest():
    with pytest.raises(ValueError, match="Did you mean aiv_vec_ratio"):
        plan_groups(["aiv_vec_rato"])
