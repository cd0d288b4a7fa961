"""One stack: Kafka, the compose file's own commands, Prometheus, Alertmanager and a receiver."""

import json
import subprocess
import time
import urllib.request

import pytest

from fleetprof.findings.delivery_receivers import Alertmanager
from fleetprof.findings.detectors import served_findings
from fleetprof.store.store import Store
from ops.grafana.generate import FOLDER
from tests.alerting import program
from tests.ops.panel_queries import complaints, queries
from tests.ops.stack import address_of, started_stack
from tests.processes import fetch, invoke, wait_until


@pytest.fixture(scope="module")
def stack(brokers, tmp_path_factory):
    with started_stack(brokers, tmp_path_factory.mktemp("stack")) as started:
        yield started


def with_token(stack, process, path):
    url = f"http://{address_of(stack.processes[process])}{path}"
    return fetch(urllib.request.Request(url, headers={"Authorization": f"Bearer {stack.token}"}))


def paged(stack, name):
    return wait_until(
        lambda: stack.receiver.alerts(alertname=name, workload="troubled"),
        lambda: f"{name}, with {stack.receiver.bodies} and {stack.processes['serve'].log}",
    )[0]


def test_an_injected_slowdown_pages_with_its_cause_and_a_link_to_its_kernel(stack):
    alert = paged(stack, "FleetprofRegression")
    findings = {each.id: each for each in served_findings(Store(stack.cluster.store))}
    finding = findings[alert["labels"]["finding"]]
    assert finding.change == pytest.approx(0.3, abs=0.08)
    assert finding.op_type in alert["annotations"]["description"]
    assert "from 8.3 to 9.0" in alert["annotations"]["description"]
    assert alert["annotations"]["url"] == f"http://127.0.0.1:8080/?page=finding&id={finding.id}"
    assert with_token(stack, "serve", f"/?page=finding&id={finding.id}")[0] == 200
    assert stack.processes["serve"].get("/metrics")[0] == 401


def test_sending_to_alertmanager_as_well_makes_no_second_alert(stack):
    for name in ("FleetprofRegression", "FleetprofStraggler", "FleetprofMemoryLeak"):
        paged(stack, name)
    found = [each for each in served_findings(Store(stack.cluster.store)) if each.state == "open"]
    Alertmanager(stack.alertmanager).send(found, "", time.time())
    held = json.loads(fetch(f"{stack.alertmanager}/api/v2/alerts")[1])
    assert sorted(alert["labels"].get("finding") for alert in held) == sorted(each.id for each in found)


@pytest.mark.parametrize("file", sorted(FOLDER.iterdir()), ids=lambda file: file.stem)
def test_every_panel_has_sensible_data(stack, file):
    board = json.loads(file.read_text())
    left = {name: "not asked" for name, *_ in queries(board)}

    def all_are_proven():
        nonlocal left
        left = complaints(stack, board, left)
        time.sleep(0.5 if left else 0)
        return not left

    wait_until(all_are_proven, lambda: left, seconds=60)


def test_rules_are_healthy_and_no_health_alert_is_pending(stack):
    rules = [rule for group in stack.ask("rules")["groups"] for rule in group["rules"]]
    assert [rule["name"] for rule in rules if rule["health"] != "ok"] == []
    wait_until(lambda: not stack.query('ALERTS{finding=""}'), lambda: stack.query("ALERTS"), seconds=30)


def test_accepting_a_regression_resolves_its_alert(stack):
    finding = paged(stack, "FleetprofRegression")["labels"]["finding"]
    invoke("findings", "--store", stack.cluster.store, "--accept", finding)
    wait_until(lambda: stack.receiver.alerts(finding=finding)[-1]["status"] == "resolved", "its end")


def test_promtool_accepts_every_page_and_every_process_exits_0(stack):
    for name in ("worker-1", "serve"):
        status, page = with_token(stack, name, "/metrics")
        assert status == 200
        subprocess.run([program("promtool"), "check", "metrics"], input=page, text=True, check=True)
    for process in stack.processes.values():
        process.popen.terminate()
    assert {name: process.popen.wait(90) for name, process in stack.processes.items()} == dict.fromkeys(
        stack.processes, 0
    )
