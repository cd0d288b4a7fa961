"""docker-compose.yml's own commands and settings, as local processes."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from urllib.parse import urlencode

import yaml

from fleetprof.records.results import WINDOW_NS
from fleetprof.simulate.fleet import Fault, Fleet, FleetSpec
from tests.alerting import ROOT, Receiver, alertmanager, program, receiving, running
from tests.processes import FLEETPROF, Cluster, Process, fetch

MINUTES = 26
TROUBLED = FleetSpec(
    devices=4,
    rate=200,
    memory=True,
    workload="troubled",
    host_prefix="troubled",
    faults=(
        Fault("slowdown", at=14 * 60, size=0.3, version="9.0"),
        Fault("slow-device", at=6 * 60, size=0.3, rank=3),
        Fault("leak", at=0, rank=1),
    ),
)


def compose_services():
    """With no variables set, and no files prepared."""
    command = [program("docker-compose"), "config", "--format", "json"]
    return json.loads(subprocess.run(command, cwd=ROOT, env={}, capture_output=True, check=True).stdout)[
        "services"
    ]


def address_of(process):
    return process.wait_for_log(r"http://(\S+)/metrics")[1]


@dataclass
class Stack:
    processes: dict[str, Process]
    prometheus: str
    alertmanager: str
    receiver: Receiver
    token: str
    cluster: Cluster

    def ask(self, path, **parameters):
        status, text = fetch(f"{self.prometheus}/api/v1/{path}?{urlencode(parameters)}")
        assert status == 200, f"{parameters}: {text}"
        return json.loads(text)["data"]

    def query(self, expr):
        return self.ask("query", query=expr)["result"]


def _make_secrets(service, folder):
    """Gives each secret's local file by its path in the containers."""
    files = {path: folder / path.strip("/").replace("/", "-") for path in service["command"]}
    mounted = {volume["target"]: volume["source"] for volume in service["volumes"]}
    subprocess.run([sys.executable, mounted[service["entrypoint"][1]], *files.values()], check=True)
    return {path: str(file) for path, file in files.items()}


def _send_history(cluster):
    fleet = Fleet(TROUBLED, (time.time_ns() // WINDOW_NS - MINUTES) * WINDOW_NS)
    cluster.publish(frame for _ in range(MINUTES) for frame in fleet.advance(60))


def _prometheus(folder, local):
    """With the shipped settings, made quick. A name that no service has is a KeyError."""
    config = yaml.safe_load((ROOT / "ops/prometheus/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(ROOT / "ops/prometheus" / pattern) for pattern in config["rule_files"]]
    for job in [*config["scrape_configs"], *config["alerting"]["alertmanagers"]]:
        for group in job["static_configs"]:
            group["targets"] = [local[target] for target in group["targets"]]
        if login := job.get("authorization"):
            login["credentials_file"] = local[login["credentials_file"]]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    options = [f"--config.file={folder / 'prometheus.yml'}", f"--storage.tsdb.path={folder / 'prometheus'}"]
    return running([program("prometheus"), *options], folder / "prometheus.log")


@contextmanager
def started_stack(brokers, folder):
    """Beside the compose file's live fleets there is a troubled one, whose history ends at the present."""
    services, processes = compose_services(), {}
    program("prometheus")
    with ExitStack() as opened:
        receiver = opened.enter_context(receiving())
        alerts_url = opened.enter_context(alertmanager(folder, receiver))
        cluster = opened.enter_context(closing(Cluster(brokers, folder)))
        local = {"kafka:19092": brokers, "/data/store": cluster.store, "0.0.0.0:9464": "0"}
        local |= _make_secrets(services["secrets"], folder)
        quick = {
            "FLEETPROF_TOPIC_PREFIX": cluster.kafka.topic_prefix,
            "FLEETPROF_PARTITIONS": str(cluster.kafka.partitions),
            "FLEETPROF_COMMIT_SECONDS": "1",
            "FLEETPROF_DETECT_SECONDS": "1",
            "FLEETPROF_RATE": "500",
        }

        def start(*commands):
            for name, service in services.items():
                if service["image"].startswith("fleetprof") and service["command"][0] in commands:
                    words = [local.get(word, word) for word in service["command"]]
                    processes[name] = cluster.start(
                        *FLEETPROF, *words, env=service.get("environment", {}) | quick
                    )

        start("worker")
        _send_history(cluster)
        cluster.wait_until_stored()
        start("serve", "simulate")
        for name, process in processes.items():
            if "healthcheck" in services[name]:
                local[f"{name}:9464"] = address_of(process.wait_until_ready())
        local["alertmanager:9093"] = alerts_url.removeprefix("http://")
        prometheus = opened.enter_context(_prometheus(folder, local))
        token = (folder / "secrets-token-value").read_text()
        yield Stack(processes, prometheus, alerts_url, receiver, token, cluster)
