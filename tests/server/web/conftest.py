"""Stores with a site in front, shared by the tests of the API and of the page."""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from urllib.parse import urlencode

import orjson
import pytest

from fleetprof.findings.detectors import Detectors
from fleetprof.records.results import WINDOW_NS
from fleetprof.server.http import serving
from fleetprof.server.web.site import Site
from fleetprof.simulate.history import fill
from fleetprof.simulate.spec import Fault, FleetSpec
from fleetprof.store.store import Store
from tests.processes import fetch, invoke

MINUTES = 50


@dataclass
class Served:
    address: str
    store: str
    findings: dict
    # A name that is markup, a template, a formula and a query at once.
    name = "=<img src=x onerror=\"document.title=1\">%{x}&a='1' <b>é</b>"

    def url(self, path="", **values):
        return f"{self.address}/{path}?{urlencode({key.rstrip('_'): value for key, value in values.items()})}"

    def get(self, name, **values):
        return fetch(self.url(f"api/{name}", **values))

    def ask(self, name, **values):
        status, text = self.get(name, **values)
        assert status == 200, text
        return orjson.loads(text)

    def rows(self, name, **values):
        return self.ask(name, **values)["rows"]


@contextmanager
def _served(store, findings=()):
    with serving("127.0.0.1", range(1), [], site=Site(str(store), lambda: list(findings))) as address:
        yield Served(address, str(store), {finding.kind: finding for finding in findings})


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda store: stack.enter_context(_served(store))


@pytest.fixture(scope="session")
def fleet(tmp_path_factory):
    """An upgrade that slows `train`, where device 2 leaks; and `decode`, whose rank 13 straggles."""
    store = Store(str(tmp_path_factory.mktemp("fleet")), create=True)
    end = 1_750_000_020 * 10**9
    faults = (Fault("slowdown", at=1500, size=0.3, version="9.0"), Fault("leak", at=1800, rank=2))
    straggler = (Fault("slow-device", at=1500, rank=13, size=0.2),)
    for spec in (
        FleetSpec(4, signatures=20, memory=True, workload="train", host_prefix="a", faults=faults),
        FleetSpec(32, model="decode", signatures=20, workload="decode", host_prefix="b", faults=straggler),
    ):
        fill(store, spec, end - MINUTES * WINDOW_NS, end)
    detectors = Detectors(store)
    detectors.advance(None)
    with _served(store.table.location, detectors.findings()) as served:
        yield served


@pytest.fixture(scope="session")
def odd(tmp_path_factory):
    """Two devices in 2020, on which everything has that name, and one task has no task info."""
    folder, name, start = tmp_path_factory.mktemp("odd"), Served.name, 1_600_000_020 * 10**9
    records = []
    for device in (0, 1):
        own = [
            {"kind": "session", "workload": name, "labels": {name: name}},
            {"kind": "task_info", "task": 1, "op_name": name, "op_type": name, "task_type": "AI_CORE"}
            | {"input_shapes": name},
            {"kind": "task", "task": 9, "start_ns": start, "end_ns": start + 5},
        ]
        for at in (start, start + WINDOW_NS):
            own.append({"kind": "task", "task": 1, "start_ns": at, "end_ns": at + 1000 * (1 + 2 * device)})
            own.append({"kind": "memory_sample", "time_ns": at, "component": name, "allocated_bytes": 4096})
        records += [each | {"host": name, "device": device, "session": "s", "stream": 1} for each in own]
    (folder / "odd.jsonl").write_bytes(b"\n".join(map(orjson.dumps, records)))
    invoke("collect", folder / "odd.jsonl", "--store", folder / "store")
    with _served(folder / "store") as served:
        yield served


@pytest.fixture(scope="session")
def real(captures, tmp_path_factory):
    store = tmp_path_factory.mktemp("real")
    for name in ("torch-qwen3-training", "torch-csv-level0"):
        invoke("collect", captures / name, "--store", store, "--workload", name)
    with _served(store) as served:
        yield served
