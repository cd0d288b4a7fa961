"""How to reach Kafka."""

import re
import ssl
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from fleetprof.errors import FleetprofError


@dataclass(frozen=True)
class KafkaSettings:
    brokers: str
    topic_prefix: str = "fleetprof"
    # For topics that do not exist yet. None leaves replication to the brokers' default.
    partitions: int = 12
    replication_factor: int | None = None
    # Whether a collector sends result rows in place of tasks and PMU records.
    aggregate: bool = False
    tls: bool = False
    tls_ca: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    sasl_mechanism: str | None = None
    sasl_username: str | None = None
    sasl_password: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        # The address is not echoed: someone may have put a password in it.
        if not all(re.fullmatch(r"([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?", each) for each in self.addresses):
            raise ValueError("--brokers takes HOST:PORT, or several joined by commas")
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}", self.topic_prefix):
            raise ValueError("--topic-prefix takes letters, digits, `.`, `_` and `-`")
        if len({bool(self.sasl_mechanism), bool(self.sasl_username), bool(self.sasl_password)}) > 1:
            raise ValueError(
                "SASL needs --sasl-mechanism, --sasl-username, and a password from --sasl-password-file or "
                "FLEETPROF_SASL_PASSWORD"
            )
        if self.tls_key and not self.tls_cert:
            raise ValueError("--tls-key needs --tls-cert")

    @property
    def addresses(self) -> list[str]:
        return [address.strip() for address in self.brokers.split(",")]

    def topic(self, name: str) -> str:
        return f"{self.topic_prefix}.{name}"

    @cached_property
    def client_options(self) -> dict[str, Any]:
        """The arguments that kafka-python's and aiokafka's clients have in common."""
        options: dict[str, Any] = {"bootstrap_servers": self.addresses, "client_id": "fleetprof"}
        options["security_protocol"] = "SSL" if self.tls else "PLAINTEXT"
        if self.tls:
            options["ssl_context"] = self._tls_context()
        if self.sasl_mechanism:
            options["security_protocol"] = f"SASL_{options['security_protocol']}"
            options["sasl_mechanism"] = self.sasl_mechanism
            options["sasl_plain_username"] = self.sasl_username
            options["sasl_plain_password"] = self.sasl_password
        return options

    def _tls_context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.tls_ca)
            if self.tls_cert:
                context.load_cert_chain(self.tls_cert, self.tls_key, password="")
        except OSError as error:
            files = ", ".join(str(path) for path in (self.tls_ca, self.tls_cert, self.tls_key) if path)
            raise FleetprofError(
                f"cannot use the TLS files {files}, which must be unencrypted PEM: {error}"
            ) from error
        return context
