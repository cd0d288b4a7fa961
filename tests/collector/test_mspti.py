import json
import subprocess
import sys
import threading

import pytest

import fleetprof.mspti
from fleetprof.collector import mspti_queue
from fleetprof.collector.spool import Spool
from fleetprof.records.frame import decode_frame
from tests.collector.helpers import ROOT, counted, example, rows, sessions, settings_of, totals
from tests.collector.mspti_stand_in import CommunicationData, KernelData, Library, MsptiResult
from tests.processes import environment, wait_until

T0 = 1_798_900_000 * 10**9
ADD = "Add_93b3f8e9594b4018902b635fff3a83c5_high_performance_210000000"


def kernels(count, name=ADD, **others):
    return [KernelData(T0 + 100 * n, T0 + 100 * n + 10, name, **others) for n in range(count)]


@pytest.fixture
def library(monkeypatch):
    monkeypatch.setitem(sys.modules, "mspti", Library())
    return sys.modules["mspti"]


def test_kernels_and_collectives_arrive_by_our_own_flush_as_one_session_a_device(fleet, library, monkeypatch):
    job = {"KUBERNETES_SERVICE_HOST": "x", "POD_NAME": "train-0", "POD_NAMESPACE": "ml", "RANK": "5"}
    for name, value in (job | {"JOB_NAME": "live"}).items():
        monkeypatch.setenv(name, value)
    with fleetprof.mspti.start(**settings_of(fleet)) as monitor:
        library.buffer += [
            *kernels(30_000, type="KERNEL_AIVEC"),
            CommunicationData(T0, T0 + 7, count=2**64 - 1),
        ]
        wait_until(lambda: totals(fleet.store, "live") == {"Add": (30_000, 300_000)}, "a flush")
        library.buffer += kernels(5, "my_kernel", device_id=1)
    assert monitor.stop() and not library.callbacks
    fleet.wait_until_stored()
    assert totals(fleet.store, "live") == {"Add": (30_000, 300_000), "N/A": (5, 50)}
    assert totals(fleet.store, "live", "communication") == {"hcom_allReduce_": (1, 7)}
    assert set(rows(fleet.store, "op", "live")["task_type"]) == {"AI_VECTOR_CORE", "AI_CORE"}
    found = sessions(fleet.store, "live")
    assert [(each["device"], each["state"], each["rank"]) for each in found] == [
        (0, "ended", 5),
        (1, "ended", 5),
    ]
    assert json.loads(found[0]["labels"]).items() >= {"namespace": "ml", "pod_name": "train-0"}.items()


def test_overflow_and_absurd_records_are_counted_as_lost(fleet, library, monkeypatch):
    monkeypatch.setattr(mspti_queue, "MAX_QUEUED", 100)
    with fleetprof.mspti.start(workload="overflow", **settings_of(fleet)) as monitor:
        absurd = [KernelData(0, 0, ADD), KernelData(2**64 - 1, T0, ADD), KernelData(T0, T0, "bad \udcff")]
        library.buffer += [object(), *absurd, *kernels(1000)]
    fleet.wait_until_stored()
    assert totals(fleet.store, "overflow") == {"Add": (97, 970), "N/A": (1, 0)}
    assert counted(fleet.store, "overflow", "lost") == 2 * (903 + 2)
    # The record without attributes names no device to count it on.
    assert monitor.dropped == 2 * (903 + 2 + 1)
    assert not monitor.stop()


def test_with_kafka_down_all_goes_to_the_spool(library, dead_address, tmp_path):
    with fleetprof.mspti.start(brokers=dead_address, spool=tmp_path, patience=0) as monitor:
        library.buffer += kernels(10)
    assert (monitor.problem, monitor.dropped, monitor.stop()) == (None, 0, False)
    frames = [decode_frame(message.value) for message in Spool(tmp_path).oldest(2**20).values()]
    assert (len(frames[0].records), frames[-1].totals["tasks"]) == (20, 21)


def test_a_hung_mspti_does_not_hold_the_job(library, dead_address, caplog):
    release = threading.Event()
    library.flush = release.wait
    try:
        assert not fleetprof.mspti.start(brokers=dead_address, patience=0).stop()
        assert "did not answer" in caplog.text
    finally:
        release.set()


def test_a_start_that_fails_says_why_and_does_not_raise(monkeypatch, dead_address):
    def problem(library, **settings):
        monkeypatch.setitem(sys.modules, "mspti", library)
        with fleetprof.mspti.start(brokers=dead_address, patience=0, **settings) as monitor:
            return monitor.problem

    assert "msPTI is missing" in problem(None)
    assert "MULTIPLE_SUBSCRIBERS" in problem(
        Library(MsptiResult.MSPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
    )
    assert "`colour` is not a setting" in problem(Library(), colour="red")
    older = Library()
    del older.CommunicationMonitor
    assert problem(older) is None
    with fleetprof.mspti.start(brokers=dead_address, patience=0):
        assert "already running" in problem(Library())


def test_the_docs_example_with_a_job_that_forks(fleet):
    job = f"""
import os, sys, time
from tests.collector.mspti_stand_in import KernelData, Library
library = sys.modules["mspti"] = Library()

def train():
    library.buffer += [KernelData({T0}, {T0 + 10}, "RmsNorm")] * 3
    while not monitor._feed._courier._publisher._sender:
        time.sleep(0.01)
    if not (child := os.fork()):
        library.flush()
        assert not monitor.stop() and "forked" in fleetprof.mspti.start().problem
        sys.exit(7)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
"""
    command = [sys.executable, "-c", job + example("python", "mspti.start")]
    done = subprocess.run(command, env=environment(**fleet.env), cwd=ROOT, capture_output=True, timeout=90)
    assert done.returncode == 0, done.stderr
    fleet.wait_until_stored()
    assert totals(fleet.store, "my-job")["RmsNorm"] == (3, 30)
