import shutil
import signal
import subprocess
from dataclasses import replace

import pytest
from prometheus_client import generate_latest

from fleetprof.findings.delivery_receivers import Webhook
from fleetprof.findings.finding import Finding
from fleetprof.findings.service import FindingsService
from fleetprof.findings.service_lease import Lease
from fleetprof.server.finding_series import MOST_WITH_SERIES, FindingSeries
from fleetprof.store.files import StoreUnavailableError
from fleetprof.store.store import Store
from fleetprof.store.table import Table
from fleetprof.views.rules import COUNTED
from tests.alerting import program, receiving
from tests.processes import FLEETPROF, Process, invoke, samples, wait_until


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    store = tmp_path_factory.mktemp("history") / "store"
    invoke("simulate", "--store", store, "--history", "30m", "--seconds", 0.1, "--fault", "slowdown:at=20m")
    return store


@pytest.fixture
def store(history, tmp_path):
    return str(shutil.copytree(history, tmp_path / "store"))


@pytest.fixture
def receiver():
    with receiving() as listening:
        yield listening


@pytest.fixture
def start_serve(tmp_path):
    started = []

    def start(*options, env=None):
        command = [*FLEETPROF, "serve", "--listen", 0, "--detect-seconds", 0.2, *options]
        env = {"XDG_STATE_HOME": str(tmp_path / "state"), **(env or {})}
        started.append(Process(command, tmp_path / f"serve-{len(started)}.log", env))
        return started[-1].wait_until_ready()

    yield start
    for process in started:
        process.stop(signal.SIGKILL)


def service(store, receiver):
    return FindingsService(store, [Webhook(receiver.url)], interval_seconds=0.05)


def wait_for_passes(running):
    def last_pass():
        found = samples(generate_latest(running).decode())
        return [s.value for s in found if s.name == "fleetprof_detectors_last_pass_timestamp_seconds"]

    for _ in range(3):
        before = last_pass()
        wait_until(lambda before=before: last_pass() != before, "a pass of the detectors")


def test_neither_a_second_server_nor_its_taking_over_notifies_again(store, receiver):
    second = service(store, receiver)
    with service(store, receiver) as first:
        (found,) = wait_until(first.findings, "the regression")
        second.__enter__()
        assert [each.id for each in wait_until(second.findings, "the leader's findings")] == [found.id]
        wait_for_passes(first)
        assert (first.is_leading, second.is_leading, second.trouble) == (True, False, None)
    try:
        wait_until(lambda: second.is_leading, "the second to take over", seconds=45)
        wait_for_passes(second)
    finally:
        second.__exit__()
    assert receiver.events() == [("opened", found.id)]


def test_a_leader_that_froze_loses_its_lease_and_does_not_take_it_back(tmp_path, monkeypatch):
    clock = [1000.0]
    monkeypatch.setattr("fleetprof.findings.service_lease.time.time", lambda: clock[0])
    frozen, other = Lease(str(tmp_path), 60), Lease(str(tmp_path), 60)
    frozen.look()
    assert frozen.write({"told": 1})
    other.look()
    assert (other.is_mine, other.notes) == (False, {"told": 1})
    clock[0] += 61
    other.look()
    assert not frozen.write({"told": 2})
    frozen.look()
    assert (other.is_mine, frozen.is_mine, frozen.notes) == (True, False, {"told": 1})


def test_findings_outlast_a_store_that_is_away(store, receiver, monkeypatch):
    def away(_):
        raise StoreUnavailableError("it is away")

    with service(store, receiver) as running:
        (found,) = wait_until(running.findings, "the regression")
        with monkeypatch.context() as outage:
            outage.setattr(Table, "refresh", away)
            wait_until(lambda: running.trouble == "it is away", "the trouble")
            assert running.findings()[0].id == found.id
        wait_until(lambda: not running.trouble, "recovery")
        wait_for_passes(running)
    assert receiver.events() == [("opened", found.id)]


def test_a_store_that_cannot_be_written_still_shows_its_findings(store, receiver, monkeypatch):
    def full(*_, **__):
        raise StoreUnavailableError("it is full")

    with service(store, receiver) as first:
        found = wait_until(first.findings, "the regression")
    monkeypatch.setattr(Table, "commit", full)
    with service(store, receiver) as second:
        wait_until(lambda: second.trouble == "it is full", "the trouble")
        assert second.findings() == found


def test_series_are_bounded_for_each_kind_and_promtool_accepts_them(store, receiver):
    odd = 'a"b\\c\n} 1'
    one = Finding("regression", odd, 1, 2, summary=odd, op_type=odd, change=0.1)
    many = [replace(one, id=f"r{n}", lost_device_hours_a_day=n) for n in range(3 * MOST_WITH_SERIES)]

    class Flooded:
        def collect(self):
            return FindingSeries().families([*many, replace(one, kind="silent", id="s")], "")

    text = generate_latest(Flooded()).decode()
    shown = {s.labels["finding"] for s in samples(text) if s.name == "fleetprof_finding_open"}
    assert shown == {"s", *(each.id for each in many[-MOST_WITH_SERIES:])}
    for page in (text, generate_latest(service(store, receiver)).decode()):
        subprocess.run([program("promtool"), "check", "metrics"], input=page, text=True, check=True)


def test_the_command_restarts_without_notifying_again(store, receiver, start_serve):
    receiver.refusals = [500]
    first = start_serve("--store", store, env={"FLEETPROF_WEBHOOK": f"{receiver.url}/s3cret"})
    wait_until(lambda: first.metric("fleetprof_notifications_total", outcome="delivered"), "the retry")
    assert first.stop() == 0 and "s3cret" not in first.log
    second = start_serve("--store", store, "--webhook", f"{receiver.url}/s3cret")
    assert second.metric("fleetprof_finding_open", kind="regression") == 1
    assert second.stop() == 0
    assert len(receiver.bodies) == 1


def test_watching_is_the_whole_service_on_a_store_that_does_not_exist_yet(tmp_path, start_serve):
    folder = tmp_path / "profiles"
    folder.mkdir()
    server = start_serve("--store", tmp_path / "new", "--watch", folder, "--settle", 0.2, "--poll", 0.05)
    assert server.get("/")[0] == 200
    for seed in (1, 2):
        invoke("simulate", "--out", tmp_path / "made", "--devices", 1, "--seconds", 0.2, "--seed", seed)
        (tmp_path / "made").rename(folder / f"run-{seed}")
        wait_until(lambda seed=seed: server.metric("fleetprof_commits_total") >= seed, lambda: server.log)
    stored = Store(str(tmp_path / "new")).scan("op").filter(COUNTED).collect()
    assert stored["source"].n_unique() == 2
    assert server.metric("fleetprof_device_tasks_total", host="sim-000") == stored["count"].sum()
    assert server.stop() == 0


@pytest.mark.parametrize(
    "options",
    [
        ["--webhook", "ftp://127.0.0.1/s3cret"],
        ["--alertmanager", "http://127.0.0.1:s3cret"],
        ["--external-url", "http://me:s3cret@127.0.0.1"],
        ["--delete"],
    ],
)
def test_a_wrong_call_makes_no_store_and_repeats_no_secret(tmp_path, options):
    assert "s3cret" not in invoke("serve", "--store", tmp_path / "new", *options, status=2).stderr
    assert not (tmp_path / "new").exists()
