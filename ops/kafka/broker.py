"""A real Apache Kafka broker on loopback, for tests and benchmarks. It needs Java 17 or later and Maven.

As a script it prints its addresses and serves until interrupted.
"""

import argparse
import base64
import contextlib
import hashlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Self

HOST = "127.0.0.1"
PROGRAMS = ("java", "mvn", "openssl")

_POM = Path(__file__).with_name("pom.xml")
_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
_JVM_OPTIONS = ("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")
_SCRAM_MECHANISMS = ("SCRAM-SHA-256", "SCRAM-SHA-512")
_START_SECONDS = 120
_STOP_SECONDS = 30

# Becomes the given command, beside a watcher that kills their process group when standard input closes.
# The system closes it however the parent dies, SIGKILL included.
_TIED_TO_PARENT = ("sh", "-c", 'exec 3<&0; (read _ <&3; kill -KILL 0) & exec "$@"', "sh")

_SETTINGS = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL",
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    # After a kill, the broker cannot register again until its old session has run out.
    "broker.session.timeout.ms": 4000,
    "broker.heartbeat.interval.ms": 250,
    "log.cleaner.dedupe.buffer.size": 2**23,
    "num.network.threads": 2,
    "num.io.threads": 2,
}


def missing_programs() -> list[str]:
    return [name for name in PROGRAMS if shutil.which(name) is None]


def fetch_jars(pom: Path) -> Path:
    """The folder of the jars that it names, which Maven fills on first use."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fleetprof"
    jars = cache / f"kafka-{hashlib.sha256(pom.read_bytes()).hexdigest()[:12]}"
    if not jars.is_dir():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            fetched = Path(scratch) / "jars"
            _run("mvn", "-B", "-q", "-f", pom, _COPY_JARS, f"-DoutputDirectory={fetched}", cwd=scratch)
            # Another process may have finished first.
            if not jars.is_dir():
                fetched.rename(jars)
    return jars


def java_command(main_class: str, log_level: str = "ERROR") -> list[str]:
    """Runs one of Kafka's programs, such as `org.apache.kafka.tools.TopicCommand`."""
    return ["java", *_JVM_OPTIONS, f"-Dlog4j2.level={log_level}", "-cp", f"{fetch_jars(_POM)}/*", main_class]


class Broker:
    """One KRaft node that keeps its data in `folder` and never outlives this process.

    `secure` adds `tls_address`, which demands the client certificate, and `sasl_address`, which takes the
    user name and password over TLS by PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512.
    """

    def __init__(self, folder: Path | str, secure: bool = False) -> None:
        self.folder = Path(folder).resolve()
        self.secure = secure
        self.address, self._controller_address, self.tls_address, self.sasl_address = _free_addresses(4)
        self.ca_file = self.folder / "ca.crt"
        self.client_cert_file = self.folder / "client.crt"
        self.client_key_file = self.folder / "client.key"
        self.username = "fleetprof"
        self.password = secrets.token_hex(16)
        self.log_file = self.folder / "broker.log"
        self._settings_file = self.folder / "server.properties"
        self._prepared = False
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(kill=True)

    @property
    def pid(self) -> int | None:
        """The JVM's process id, or None while it is stopped."""
        return self._process.pid if self._process and self._process.poll() is None else None

    def start(self) -> None:
        """Returns once the broker serves, at once if it already does. Data and ports survive a stop."""
        if self.pid is not None:
            return
        self.stop()
        if not self._prepared:
            self._prepare()
        with self.log_file.open("ab") as log:
            earlier_bytes = log.tell()
            self._process = subprocess.Popen(
                [*_TIED_TO_PARENT, *java_command("kafka.Kafka", "INFO"), self._settings_file],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        deadline = time.monotonic() + _START_SECONDS
        while b"Kafka Server started" not in (logged := self.log_file.read_bytes()[earlier_bytes:]):
            if self.pid is None or time.monotonic() > deadline:
                self.stop(kill=True)
                raise RuntimeError(f"Kafka did not start:\n{logged[-4000:].decode(errors='replace')}")
            time.sleep(0.05)

    def stop(self, kill: bool = False) -> None:
        """Shuts down in order, or with `kill` as a crash would."""
        if self._process is None:
            return
        # Leaving this block closes standard input, which kills whatever is left, and then waits.
        with self._process as process, contextlib.suppress(subprocess.TimeoutExpired):
            process.send_signal(signal.SIGKILL if kill else signal.SIGTERM)
            process.wait(_STOP_SECONDS)
        self._process = None

    def _prepare(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        listeners = {"PLAINTEXT": self.address, "CONTROLLER": self._controller_address}
        settings, users = dict(_SETTINGS), []
        if self.secure:
            listeners |= {"SSL": self.tls_address, "SASL_SSL": self.sasl_address}
            settings |= self._prepare_security()
            account = f"[name={self.username},password={self.password}]"
            users = [f"--add-scram={mechanism}={account}" for mechanism in _SCRAM_MECHANISMS]
        settings |= {
            "listeners": ",".join(f"{name}://{address}" for name, address in listeners.items()),
            "controller.quorum.voters": f"1@{self._controller_address}",
            "log.dirs": self.folder / "data",
        }
        self._settings_file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        cluster_id = base64.urlsafe_b64encode(secrets.token_bytes(16)).decode().rstrip("=")
        storage_tool = java_command("kafka.tools.StorageTool")
        _run(*storage_tool, "format", f"--cluster-id={cluster_id}", "-c", self._settings_file, *users)
        self._prepared = True

    def _prepare_security(self) -> dict[str, object]:
        self._certify("ca", "keyUsage=critical,keyCertSign")
        self._certify("client", "basicConstraints=CA:FALSE", signer="ca")
        names = f"subjectAltName=IP:{HOST},DNS:localhost"
        self._certify("server", "basicConstraints=CA:FALSE", names, signer="ca")
        keystore = self.folder / "server.pem"
        keystore.write_text("".join(keystore.with_suffix(part).read_text() for part in (".key", ".crt")))
        logins = {
            "PLAIN": f'plain.PlainLoginModule required user_{self.username}="{self.password}"',
            **dict.fromkeys(_SCRAM_MECHANISMS, "scram.ScramLoginModule required"),
        }
        return {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca_file,
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": ",".join(logins),
            **{
                f"listener.name.sasl_ssl.{name.lower()}.sasl.jaas.config": (
                    f"org.apache.kafka.common.security.{login};"
                )
                for name, login in logins.items()
            },
        }

    def _certify(self, name: str, *extensions: str, signer: str | None = None) -> None:
        _run(
            *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"),
            *("-subj", f"/CN=fleetprof-{name}", "-keyout", f"{name}.key", "-out", f"{name}.crt"),
            *(("-CA", f"{signer}.crt", "-CAkey", f"{signer}.key") if signer else ()),
            *(word for extension in extensions for word in ("-addext", extension)),
            cwd=self.folder,
        )


def _free_addresses(count: int) -> list[str]:
    """Below the ports given to outgoing connections, one of which could take ours during a stop."""
    ports: set[int] = set()
    while len(ports) < count:
        port = 20_000 + secrets.randbelow(12_000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind((HOST, port))
            ports.add(port)
    return [f"{HOST}:{port}" for port in ports]


def _run(*command: str | Path, cwd: str | Path | None = None) -> None:
    result = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{result.stdout[-4000:]}{result.stderr[-4000:]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--secure", action="store_true", help="add the TLS and SASL listeners")
    secure = parser.parse_args().secure
    if missing := missing_programs():
        parser.error(f"install {' and '.join(missing)} first")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        contextlib.suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="fleetprof-kafka-") as folder,
        Broker(folder, secure) as broker,
    ):
        security = ("tls_address", "sasl_address", "ca_file", "client_cert_file", "client_key_file")
        for name in ("address", "log_file", *((*security, "username", "password") if secure else ())):
            print(f"{name}: {getattr(broker, name)}", flush=True)
        while broker.pid is not None:
            time.sleep(0.5)
        raise SystemExit("Kafka stopped by itself")


if __name__ == "__main__":
    main()
