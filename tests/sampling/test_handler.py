import json
import sys
import threading
from types import SimpleNamespace

import pytest

from fleetprof.sampling import files, handler
from fleetprof.sampling.handler import duty_cycle, trace_handler
from tests.sampling.stand_ins import TorchNpuProfiler
from tests.sources.samples import read


@pytest.fixture
def npu(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_npu.profiler", profiler := TorchNpuProfiler())
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(__version__="2.7.1"))
    monkeypatch.setattr(handler, "_WAIT_SECONDS", 30)
    monkeypatch.setattr(files, "MIN_FREE_BYTES", 0)
    return profiler


def test_a_duty_cycle_leaves_tagged_windows_unanalysed(npu, tmp_path, monkeypatch):
    for name, value in {"KUBERNETES_SERVICE_HOST": "x", "POD_NAME": "train-3", "RANK": "3"}.items():
        monkeypatch.setenv(name, value)
    options = duty_cycle(tmp_path, "qwen3", every=10, steps=2, metrics="memory", labels={"build": 7})
    assert npu.train(25, **options) == [9, 19]
    assert (options["experimental_config"], npu.analysed) == (("Level1", "ACL_Memory"), [])
    result = read(tmp_path)
    assert (len(result.recordings), result.problems) == (2, [])
    session = result.recordings[1].session
    assert (session.workload, session.rank) == ("qwen3", 3)
    labels = {"pod_name": "train-3", "torch_version": "2.7.1", "cann_version": "9.1.0", "build": "7"}
    assert labels.items() <= session.labels.items()
    assert "ENV_VARIABLES" in json.loads((npu.windows[0] / "profiler_metadata.json").read_text())
    assert read(npu.windows[0], workload="given").only.session.workload == "given"


def test_analysis_is_asked_for_in_the_background(npu, tmp_path):
    window = npu.end_window(trace_handler(tmp_path, analyse=True))
    assert npu.analysed == [(str(window), True)]


def test_nothing_is_raised_into_the_job(npu, tmp_path, caplog):
    ready = trace_handler(tmp_path)
    ready(None)
    ready(SimpleNamespace(prof_if=SimpleNamespace(prof_path=str(tmp_path / "gone_ascend_pt"))))
    assert [record.levelname for record in caplog.records] == ["WARNING"] * 2


def test_a_stuck_disk_does_not_hold_the_job(npu, tmp_path, monkeypatch, caplog):
    disk = threading.Event()
    monkeypatch.setattr(handler, "_WAIT_SECONDS", 0)
    monkeypatch.setattr(handler, "write_json", lambda *_: disk.wait(30))
    ready = trace_handler(tmp_path)
    for _ in range(3):
        npu.end_window(ready)
    (stuck,) = [thread for thread in threading.enumerate() if thread.name == "fleetprof-window"]
    disk.set()
    stuck.join()
    assert caplog.text.count("still busy") == 2


def test_only_its_own_new_window_is_deleted_past_the_limit(npu, tmp_path, caplog):
    ready = trace_handler(tmp_path / "ours", storage_limit="200MB")
    kept = npu.end_window(ready)
    with (kept / "large").open("wb") as file:
        file.truncate(200 * 2**20)
    assert not npu.end_window(ready).exists()
    assert "storage limit is 200 MB" in caplog.text
    npu.folder = tmp_path / "theirs"
    assert npu.end_window(ready).exists()
    (kept / "large").unlink()
    npu.folder = tmp_path / "ours"
    assert npu.end_window(ready).exists()


@pytest.mark.parametrize(
    "wrong", [{"every": 1}, {"metrics": "Pipe"}, {"storage_limit": "1GB"}, {"workload": 3}]
)
def test_wrong_arguments_are_refused_before_the_job_runs(npu, tmp_path, wrong):
    with pytest.raises(ValueError, match=r"not allowed|must be"):
        duty_cycle(tmp_path, **wrong)
    assert npu.folder is None


def test_damaged_tags_cost_only_the_tags(npu, tmp_path):
    window = npu.end_window(trace_handler(tmp_path, "qwen3"))
    (window / "profiler_metadata.json").write_text('{"fleetprof": {"workload": ["x"]}}')
    result = read(tmp_path)
    assert result.only.session.workload == "unassigned"
    assert "`workload` must be" in result.notes[0]
