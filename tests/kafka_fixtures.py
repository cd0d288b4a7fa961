"""Real Kafka for tests. At most one broker starts, and only when a test asks for it."""

import os
import shutil
from contextlib import closing

import pytest

from ops.kafka.broker import Broker, missing_programs
from tests.processes import Cluster


@pytest.fixture(scope="session")
def own_broker(tmp_path_factory):
    """A broker with every listener. A test that stops it must start it again."""
    if missing := missing_programs():
        pytest.skip(f"cannot start Kafka: install {' and '.join(missing)}")
    with Broker(tmp_path_factory.mktemp("kafka"), secure=True) as broker:
        yield broker
    # pytest keeps the folders of its last runs, and only the log is worth the room.
    shutil.rmtree(broker.folder / "data")


@pytest.fixture(scope="session")
def brokers(request):
    """The address of a plaintext listener."""
    return os.environ.get("FLEETPROF_TEST_BROKERS") or request.getfixturevalue("own_broker").address


@pytest.fixture
def cluster(brokers, tmp_path):
    with closing(Cluster(brokers, tmp_path)) as fresh:
        yield fresh


@pytest.fixture
def own_cluster(own_broker, tmp_path):
    """For tests that stop the broker. It runs again afterwards, whatever happens."""
    with closing(Cluster(own_broker.address, tmp_path)) as fresh:
        yield fresh
    own_broker.start()
