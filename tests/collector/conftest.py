import socket
from contextlib import ExitStack, closing

import pytest

from fleetprof.collector.destinations import ToStore
from tests.collector.helpers import Watch
from tests.processes import Cluster


@pytest.fixture(autouse=True)
def own_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    for name in ("SLURM_JOB_NAME", "SLURM_JOB_ID", "SLURMD_NODENAME", "KUBERNETES_SERVICE_HOST", "RANK"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NODE_NAME", "node-1")


@pytest.fixture(scope="package")
def fleet(brokers, tmp_path_factory):
    """One worker for all these tests, as it is slow to start. Each test has a workload of its own."""
    with closing(Cluster(brokers, tmp_path_factory.mktemp("fleet"), partitions=2)) as cluster:
        cluster.env["FLEETPROF_BROKERS"] = brokers
        cluster.env["FLEETPROF_TOPIC_PREFIX"] = cluster.kafka.topic_prefix
        cluster.start_worker().wait_until_ready()
        yield cluster


@pytest.fixture
def dead_address():
    """A port of ours that refuses connections."""
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unheard.getsockname()[1]}"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "watched").mkdir()
    return tmp_path / "watched"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def watching(folder, store):
    """Makes a watcher, by default of `folder` and into `store`."""
    with ExitStack() as opened:

        def make(root=folder, destination=None, **settings):
            destination = destination or opened.enter_context(closing(ToStore(str(store))))
            return opened.enter_context(closing(Watch(root, destination, **settings)))

        yield make
