"""Creates and checks the topics."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from kafka import KafkaAdminClient
from kafka.errors import (
    AuthorizationError,
    KafkaError,
    SaslAuthenticationFailedError,
    TopicAlreadyExistsError,
    UnsupportedSaslMechanismError,
)

from fleetprof.broker.settings import KafkaSettings
from fleetprof.errors import FleetprofError
from fleetprof.records.kinds import TOPICS

RESULTS, REJECTED = "results", "rejected"
CONNECT_TIMEOUT_MS = 5_000


class BrokerUnavailableError(FleetprofError):
    """Kafka does not answer just now."""


@dataclass(frozen=True)
class Layout:
    partitions: int
    # Each input topic's id, which changes when the topic is deleted and made again.
    ids: dict[str, str]


@contextmanager
def kafka_errors(settings: KafkaSettings) -> Iterator[None]:
    try:
        yield
    except (SaslAuthenticationFailedError, UnsupportedSaslMechanismError, AuthorizationError) as error:
        raise FleetprofError(f"Kafka at {settings.brokers} refuses these credentials: {error}") from error
    except (KafkaError, OSError) as error:
        # A broker that dislikes a certificate or a password just hangs up, which looks the same.
        secured = settings.tls or settings.sasl_mechanism
        state = "is unavailable, or refuses our TLS or SASL settings" if secured else "is unavailable"
        raise BrokerUnavailableError(f"Kafka at {settings.brokers} {state}: {error}") from error


def ensure_topics(settings: KafkaSettings, names: tuple[str, ...] = TOPICS) -> Layout:
    """Creates those that are missing. Refuses input topics whose partition counts differ."""
    wanted = {settings.topic(name): name for name in names}
    with (
        kafka_errors(settings),
        closing(
            KafkaAdminClient(**settings.client_options, bootstrap_timeout_ms=CONNECT_TIMEOUT_MS)
        ) as admin,
    ):

        def describe() -> dict[str, dict[str, object]]:
            return {wanted[t["name"]]: t for t in admin.describe_topics(list(wanted)) if t["partitions"]}

        found = describe()
        if missing := [topic for topic, name in wanted.items() if name not in found]:
            existing = [len(found[name]["partitions"]) for name in TOPICS if name in found]  # type: ignore[arg-type]
            options = {
                "num_partitions": max(existing, default=settings.partitions),
                "replication_factor": settings.replication_factor or -1,
            }
            for topic in missing:
                try:
                    admin.create_topics({topic: options})
                except TopicAlreadyExistsError:
                    continue
            admin.wait_for_topics(missing)
            found = describe()
    counts = {name: len(found[name]["partitions"]) for name in TOPICS}  # type: ignore[arg-type]
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{settings.topic(name)} has {count}" for name, count in counts.items())
        raise FleetprofError(
            f"the input topics need equal partition counts, but {listed}: raise them all to "
            f"{max(counts.values())} with `kafka-topics.sh --alter`"
        )
    return Layout(counts["tasks"], {name: str(found[name]["topic_id"]) for name in TOPICS})
