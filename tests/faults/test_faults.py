"""Each fault once, seeded, on one cluster under load. `make soak` runs hundreds at random."""

from contextlib import closing

import pytest

from tests.faults.chaos import FAULTS, Chaos
from tests.faults.crashing import POINTS
from tests.processes import Cluster


@pytest.fixture(scope="module")
def chaos(own_broker, tmp_path_factory):
    with closing(Cluster(own_broker.address, tmp_path_factory.mktemp("faults"))) as cluster:
        yield Chaos(cluster, own_broker, seed=1)


@pytest.mark.parametrize("point", POINTS)
def test_a_worker_killed_at_this_point_loses_and_doubles_nothing(chaos, point):
    chaos.suffer("crash_at_a_point", point)


@pytest.mark.parametrize("fault", [fault for fault in FAULTS if fault != "crash_at_a_point"])
def test_this_fault_loses_and_doubles_nothing(chaos, fault):
    chaos.suffer(fault)


def test_the_results_topic_adds_up_to_the_store_once_repeats_are_dropped(chaos):
    chaos.suffer("crash_at_a_point", "after_the_commit")
    assert chaos.check_results_topic() > 0
