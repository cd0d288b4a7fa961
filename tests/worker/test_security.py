"""TLS and SASL against the real broker, for collector and worker alike."""

from contextlib import closing

import pytest

from tests.making import as_lines, info, task
from tests.processes import Cluster, run_cli


@pytest.fixture
def capture(tmp_path):
    (tmp_path / "run.jsonl").write_bytes(as_lines([info(1), task(1)]))
    return tmp_path / "run.jsonl"


def sasl(broker, mechanism="PLAIN"):
    return [
        "--brokers",
        broker.sasl_address,
        "--tls-ca",
        broker.ca_file,
        "--sasl-mechanism",
        mechanism,
        "--sasl-username",
        broker.username,
    ]


@pytest.mark.parametrize("way", ["client certificate", "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_records_flow_and_the_password_shows_nowhere(own_broker, own_cluster, capture, tmp_path, way):
    if way == "client certificate":
        options = ["--brokers", own_broker.tls_address, "--tls-ca", own_broker.ca_file]
        options += ["--tls-cert", own_broker.client_cert_file, "--tls-key", own_broker.client_key_file]
        worker, collected = own_cluster.start_worker(*options), own_cluster.run("collect", capture, *options)
    else:
        (tmp_path / "password").write_text(own_broker.password + "\n")
        worker = own_cluster.start_worker(
            *sasl(own_broker, way), env={"FLEETPROF_SASL_PASSWORD": own_broker.password}
        )
        collected = own_cluster.run(
            "collect", capture, *sasl(own_broker, way), "--sasl-password-file", tmp_path / "password"
        )
    own_cluster.wait_until_stored()
    own_cluster.wait_for_messages("results", 1)
    assert own_cluster.rows("op")["count"].sum() == 1
    shown = [worker.get("/metrics")[1], worker.get("/readyz")[1], worker.log, collected.stderr]
    assert not any(own_broker.password in text for text in shown)


def test_a_wrong_password_is_reported_and_not_shown(own_broker, tmp_path, capture):
    secret = "wrong-hunter2"
    with closing(Cluster(own_broker.address, tmp_path, env={"FLEETPROF_SASL_PASSWORD": secret})) as cluster:
        worker = cluster.start_worker(*sasl(own_broker))
        errors = cluster.run(
            "collect", capture, *sasl(own_broker, "SCRAM-SHA-256"), "--patience", 0, status=1
        ).stderr
        worker.wait_for_log("SASL")
        assert worker.get("/readyz")[0] == 503
        assert "SASL" in errors
        assert secret not in errors + worker.log + worker.get("/readyz")[1]


def test_a_broker_whose_certificate_is_not_trusted_gets_nothing(own_broker, own_cluster, capture):
    options = [
        "--brokers",
        own_broker.tls_address,
        "--tls-cert",
        own_broker.client_cert_file,
        "--tls-key",
        own_broker.client_key_file,
    ]
    assert "TLS" in own_cluster.run("collect", capture, *options, "--patience", 0, status=1).stderr
    with own_cluster.admin() as admin:
        assert own_cluster.kafka.topic("tasks") not in admin.list_topics()


@pytest.mark.parametrize(
    "option", [["--brokers", "me:hunter2@127.0.0.1:1"], ["--store", "s3://me:hunter2@bucket/x"]]
)
def test_a_secret_typed_into_an_address_is_refused_and_not_echoed(capture, option):
    done = run_cli("collect", capture, *option, status=None)
    assert done.returncode in (1, 2)
    assert "hunter2" not in done.stderr
