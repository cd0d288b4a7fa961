import shutil
import subprocess

import pytest
from prometheus_client import CollectorRegistry, generate_latest

from fleetprof.records.session import Source
from fleetprof.server import series
from fleetprof.server.metrics import Metrics
from fleetprof.worker import committer
from tests.making import EVERY_KIND, Rig, Sender, info, task
from tests.processes import samples


class Scraped(Rig):
    def __init__(self, budget=10_000):
        super().__init__()
        self._budget, self._registry, metrics = budget, CollectorRegistry(), Metrics()
        self._registry.register(metrics)
        self._committer = committer.Committer(self.store, metrics)

    def commit(self):
        self._committer.prepare([self.lane], self._budget)
        self._committer.commit()

    def text(self):
        return generate_latest(self._registry).decode()

    def values(self, name, label):
        return {s.labels[label]: s.value for s in samples(self.text()) if s.name == f"fleetprof_{name}"}


def ops(count, times=1):
    return [r for n in range(count) for r in (info(n, f"Op{n}"), *[task(n, 0, 1000 + n)] * times)]


def test_counters_move_only_with_the_commit():
    rig = Scraped()
    rig.feed(Sender().frames(*ops(1)))
    assert rig.values("device_tasks_total", "host") == {}
    rig.commit()
    assert rig.values("device_tasks_total", "host") == {"node-1": 1}


@pytest.mark.parametrize("devices", [1, 20, 300])
def test_series_stay_inside_the_budget_and_totals_stay_exact(devices):
    rig = Scraped(budget=1000)
    for device in range(devices):
        rig.feed(Sender(Source("h", device, "s")).frames(*ops(500 if devices == 1 else 30)))
    rig.commit()
    found, tasks = samples(rig.text()), sum(rig.counts().values())
    assert 100 < sum(s.name.startswith(("fleetprof_device", "fleetprof_workload")) for s in found) <= 1000
    for name in ("device_tasks", "workload_op_calls", *(["device_op_calls"] if devices < 300 else [])):
        assert sum(s.value for s in found if s.name == f"fleetprof_{name}_total") == tasks
    assert "other" in {s.labels.get("op_type") for s in found}


def test_an_op_that_grows_large_gets_its_series_and_no_counter_ever_falls():
    rig, sender, before = Scraped(budget=100), Sender(), {}
    for step in range(6):
        rig.feed(sender.frames(*ops(40), *([info(99, "Grown"), task(99, 0, 10**9)] if step >= 3 else [])))
        rig.commit()
        now = rig.values("device_op_calls_total", "op_type")
        assert all(now[name] >= before[name] for name in now.keys() & before.keys())
        before = now
    assert before["Grown"] == 3


def test_the_series_of_a_device_that_has_gone_quiet_vanish(monkeypatch):
    rig = Scraped()
    rig.feed(Sender().frames(*ops(1)))
    rig.commit()
    later = committer.time.time() + series.EXPIRY_SECONDS + 1
    monkeypatch.setattr(committer.time, "time", lambda: later)
    rig.commit()
    assert "node-1" not in rig.text()


def test_promtool_accepts_the_page_whatever_the_names():
    if not shutil.which("promtool"):
        pytest.skip("cannot check the metrics: put promtool on PATH")
    rig, odd = Scraped(), 'a"b\\c\n} 1'
    labels = {"pod_name": odd, "cann_version": "8.3", "not a label_version": "x", "host": "forged"}
    rig.feed(Sender(workload=odd, labels=labels, pmu=True).frames(*EVERY_KIND, info(9, odd), task(9)))
    rig.commit()
    subprocess.run(["promtool", "check", "metrics"], input=rig.text(), text=True, check=True)
    assert odd in rig.values("device_op_calls_total", "op_type")
    (about,) = [s.labels for s in samples(rig.text()) if s.name == "fleetprof_device_info"]
    assert about == {
        "host": "node-1",
        "device": "0",
        "id": "0",
        "workload": odd,
        "pod_name": odd,
        "cann_version": "8.3",
    }
