from pathlib import Path

import pytest

from fleetprof.collector.identity import Identity, from_environment, this_host
from fleetprof.records.session import Session
from fleetprof.sources.context import Overrides


@pytest.fixture
def set_variables(monkeypatch):
    return lambda **values: [monkeypatch.setenv(name, value) for name, value in values.items()]


def test_a_collector_s_own_pod_is_not_the_job_s(set_variables, tmp_path):
    (tmp_path / "latest").symlink_to(tmp_path / "ascend-toolkit/8.3.RC1")
    set_variables(KUBERNETES_SERVICE_HOST="x", POD_NAME="p", POD_NAMESPACE="n", CONTAINER_NAME="c")
    set_variables(JOB_NAME="train", RANK="4", ASCEND_HOME_PATH=str(tmp_path / "latest"))
    assert from_environment(in_job=False) == Session()
    labels = {"namespace": "n", "pod_name": "p", "container_name": "c", "cann_version": "8.3.RC1"}
    assert from_environment(in_job=True) == Session("train", rank=4, labels=labels)
    assert this_host() == "node-1"


@pytest.mark.parametrize(("name", "workload"), [("qwen3", "qwen3"), ("bash", "unassigned")])
def test_slurm_names_the_workload_unless_the_job_has_no_name(set_variables, name, workload):
    set_variables(SLURM_JOB_NAME=name, SLURM_JOB_ID="12", SLURM_PROCID="2")
    assert from_environment(in_job=False) == Session(workload, labels={"slurm_job_id": "12"})
    assert from_environment(in_job=True).rank == 2


def test_options_come_before_the_capture_its_folders_and_the_environment():
    names = ["a_version", "b_version", "c_version", "d_version"]
    environment = Session("environment", rank=9, labels=dict.fromkeys(names, "environment"))
    path = Path("/", "workload=folder", *(f"{name}=folder" for name in names[:3]), "day=1")
    stated = Session(rank=0, labels=dict.fromkeys(names[:2], "capture"))
    identity = Identity(Overrides(labels={"a_version": "option"}), None, environment)
    labels = dict(zip(names, ["option", "capture", "folder", "environment"], strict=True))
    assert identity.session(stated, path) == Session("folder", rank=0, labels=labels)
    given = Identity(Overrides(workload="option"), 7, environment).session(stated, path)
    assert (given.workload, given.rank) == ("option", 7)


def test_an_unusable_environment_does_not_cost_the_records():
    assert Identity(Overrides(), None, Session("x" * 999)).session(Session()) == Session()
