"""The Kafka end of `collect` and `simulate`."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fleetprof.broker.settings import KafkaSettings
from fleetprof.cli.feedback import Problems
from fleetprof.collector.publisher import Publisher
from fleetprof.collector.spool import Spool, default_folder
from fleetprof.errors import Problem
from fleetprof.wording import plural


@contextmanager
def publishing(
    kafka: KafkaSettings, spool: Path | None, spool_mb: int, patience: float, problems: Problems
) -> Iterator[Publisher]:
    """At the end, reports whatever has not reached Kafka."""
    with closing(Publisher(kafka, Spool(spool or default_folder(kafka), spool_mb * 2**20))) as publisher:
        yield publisher
        place = str(publisher.spool.path)
        if not publisher.deliver(patience):
            kept = plural(len(publisher.spool), "frame")
            cause = f"{publisher.outage}. The next run sends the {kept} kept here"
            problems(Problem(place, cause))
        if publisher.dropped_records:
            cause = (
                f"the spool was full, so {publisher.dropped_records:,} records were dropped and count as lost"
            )
            problems(Problem(place, f"{cause}. Collecting their captures again fills the gaps"))
