from contextlib import closing

from tests.faults.chaos import Chaos
from tests.processes import Cluster


def test_workers_on_s3_survive_a_crash_and_fence_a_frozen_peer(own_broker, s3_store, tmp_path):
    with closing(Cluster(own_broker.address, tmp_path, store=s3_store)) as cluster:
        chaos = Chaos(cluster, own_broker, seed=2)
        chaos.suffer("crash_at_a_point", "after_the_commit")
        chaos.suffer("freeze_a_worker")
        chaos.suffer("compact")
        assert len(cluster.report("--format", "csv").stdout.splitlines()) > 100
