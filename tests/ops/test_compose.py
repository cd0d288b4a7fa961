import re
import subprocess
import sys

import pytest

from tests.alerting import ROOT
from tests.ops.stack import compose_services


@pytest.fixture(scope="module")
def services():
    return compose_services()


def test_ports_are_published_on_loopback_only(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_images_are_pinned_and_whatever_listens_has_a_health_check(services):
    for service in services.values():
        assert re.fullmatch(r"fleetprof:local|\S+:v?\d+\.\d+\.\d+", service["image"])
        assert "healthcheck" in service or "ports" not in service


def test_what_is_mounted_exists_and_each_secret_reaches_its_readers_alone(services):
    mounts = [(name, volume) for name, service in services.items() for volume in service.get("volumes", [])]
    assert all((ROOT / volume["source"]).exists() for _, volume in mounts if volume["type"] == "bind")
    assert {(name, v["target"]) for name, v in mounts if "secrets/" in v["target"] and name != "secrets"} == {
        ("serve", "/secrets/token"),
        ("prometheus", "/secrets/token"),
        ("grafana", "/secrets/grafana"),
    }
    assert (
        services["grafana"]["environment"]["GF_SECURITY_ADMIN_PASSWORD__FILE"]
        in services["secrets"]["command"]
    )


def test_secrets_are_random_and_made_once(tmp_path):
    files, made = [tmp_path / "a", tmp_path / "b"], []
    for _ in range(2):
        subprocess.run([sys.executable, ROOT / "ops/image/make_secrets.py", *files], check=True)
        made.append([file.read_text() for file in files])
    assert made[0] == made[1] and made[0][0] != made[0][1] and len(made[0][0]) >= 32
