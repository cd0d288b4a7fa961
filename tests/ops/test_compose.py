import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.processes import FLEETPROF, wait_until

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def services():
    if not shutil.which("docker-compose"):
        pytest.skip("cannot check docker-compose.yml: put docker-compose on PATH")
    config = subprocess.run(
        ["docker-compose", "config", "--format", "json"], cwd=ROOT, capture_output=True, check=True
    )
    return json.loads(config.stdout)["services"]


def test_ports_are_published_on_loopback_only(services):
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {
        "127.0.0.1"
    }


def test_its_own_commands_work_as_local_processes(services, cluster):
    local = {"kafka:19092": cluster.kafka.brokers, "/data/store": cluster.store, "0.0.0.0:9464": "0"}
    settings = {"FLEETPROF_TOPIC_PREFIX": cluster.kafka.topic_prefix, "FLEETPROF_COMMIT_SECONDS": "0.5"}
    processes = {
        name: cluster.start(*FLEETPROF, *(local.get(word, word) for word in service["command"]), env=settings)
        for name, service in services.items()
        if service["image"].startswith("fleetprof")
    }
    workers = [process.wait_until_ready() for name, process in processes.items() if name.startswith("worker")]
    for workload in ("sim-train", "sim-decode"):
        wait_until(
            lambda w=workload: any(
                each.metric("fleetprof_device_tasks_total", workload=w) for each in workers
            ),
            workload,
        )
    assert [process.stop() for process in processes.values()] == [0] * 4
