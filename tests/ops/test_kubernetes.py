"""The manifests' own commands and settings, as local processes."""

import urllib.request

import yaml

from tests.alerting import ROOT
from tests.ops.stack import address_of
from tests.processes import FLEETPROF, fetch, invoke, wait_until

FOLDER = ROOT / "ops/kubernetes"
OBJECTS = [
    each
    for name in [*yaml.safe_load((FOLDER / "kustomization.yml").read_text())["resources"], "monitors.yml"]
    for each in yaml.safe_load_all((FOLDER / name).read_text())
]
PODS = [each["spec"]["template"] for each in OBJECTS if each["kind"] in ("Deployment", "DaemonSet")]
CONTAINERS = {container["name"]: container for pod in PODS for container in pod["spec"]["containers"]}
(SETTINGS,) = [each["data"] for each in OBJECTS if each["kind"] == "ConfigMap"]
TOKEN = "made-for-this-test"


def environment_of(container):
    found = dict(SETTINGS) if any("configMapRef" in each for each in container.get("envFrom", ())) else {}
    for variable in container.get("env", ()):
        ((source, reference),) = variable["valueFrom"].items()
        given = {"secretKeyRef": TOKEN, "fieldRef": "node-1"}
        found[variable["name"]] = given.get(source) or SETTINGS[reference["key"]]
    return found


def test_each_selector_finds_one_kind_of_pod():
    for selector in [each["spec"]["selector"] for each in OBJECTS if "spec" in each]:
        wanted = selector.get("matchLabels", selector).items()
        assert sum(wanted <= pod["metadata"]["labels"].items() for pod in PODS) == 1


def test_a_capture_goes_from_the_collector_through_a_worker_to_the_server(cluster, tmp_path):
    job = tmp_path / "profiles/namespace=ml/pod_name=job-0"
    invoke("simulate", "--out", job, "--devices", 1, "--seconds", 0.2)
    local = {"kafka:9092": cluster.kafka.brokers, "s3://profiles/fleet": cluster.store, "0.0.0.0:9464": "0"}
    quick = {"FLEETPROF_TOPIC_PREFIX": cluster.kafka.topic_prefix, "FLEETPROF_PARTITIONS": "2"}
    quick |= {"FLEETPROF_COMMIT_SECONDS": "0.5", "FLEETPROF_SETTLE": "0.2"}
    processes = {}
    for name, container in CONTAINERS.items():
        mounts = tuple(mount["mountPath"] for mount in container["volumeMounts"])
        paths = [word for word in container["args"] if word.startswith("/")]
        assert all(path.startswith(mounts) for path in paths)
        local |= {path: f"{tmp_path}{path}" for path in paths}
        env = {variable: local.get(value, value) for variable, value in environment_of(container).items()}
        words = [local.get(word, word) for word in container["args"]]
        processes[name] = cluster.start(*FLEETPROF, *words, env=env | quick)

    for name in ("worker", "server"):
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            path = CONTAINERS[name][probe]["httpGet"]["path"]
            wait_until(lambda name=name, path=path: processes[name].get(path)[0] == 200, f"{name}'s {probe}")
    wait_until(
        lambda: processes["worker"].metric("fleetprof_device_info", namespace="ml", pod_name="job-0"),
        lambda: f"the capture:\n{processes['collector'].log}",
    )
    headers = {"Authorization": f"Bearer {TOKEN}", "Host": "fleetprof.fleetprof.svc"}
    page = urllib.request.Request(f"http://{address_of(processes['server'])}/metrics", headers=headers)
    assert SETTINGS["FLEETPROF_EXTERNAL_URL"] in fetch(page)[1]
    assert [process.stop() for process in processes.values()] == [0] * 3
