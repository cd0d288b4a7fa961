"""What every memory reader builds, and how that becomes a recording's records."""

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path

import orjson
import polars as pl

from fleetprof.errors import BadInputError
from fleetprof.records.columns import Records
from fleetprof.records.framing import Recording
from fleetprof.records.kinds import MAX_LABEL_BYTES, MEMORY_EVENT, MEMORY_SAMPLE, SOURCE_FIELDS, Kind
from fleetprof.records.memory_rows import ROUNDED_TIMES_LABEL
from fleetprof.records.rules import field_faults, record_faults, split_faulty
from fleetprof.sources.context import Context, RowProblems
from fleetprof.sources.identity import identified
from fleetprof.sources.metadata import facts_around

# The driver has modules called APP and GE, which are not the components of those names.
MODULE_PREFIX = "module:"
_IDENTIFYING_RECORDS = 16


@dataclass
class MemoryTables:
    """Rows with their kind's fields and a `device`."""

    events: list[pl.DataFrame] = field(default_factory=list)
    samples: list[pl.DataFrame] = field(default_factory=list)
    rounded_times: bool = False

    def by_device(self) -> dict[int, Records]:
        tables: dict[int, dict[str, pl.DataFrame]] = {}
        for kind, parts in ((MEMORY_EVENT, self.events), (MEMORY_SAMPLE, self.samples)):
            if parts:
                rows = pl.concat(parts, how="diagonal_relaxed").sort("time_ns", maintain_order=True)
                if "owner" in rows:
                    # A character takes up to four bytes.
                    rows = rows.with_columns(pl.col("owner").str.head(MAX_LABEL_BYTES // 4))
                for (device,), own in rows.partition_by("device", as_dict=True).items():
                    tables.setdefault(device, {})[kind.name] = own.with_row_index("order")
        return {device: Records.of(None, **tables[device]) for device in sorted(tables)}

    @property
    def labels(self) -> dict[str, str]:
        return {ROUNDED_TIMES_LABEL: "rounded"} if self.rounded_times else {}


def sound(rows: pl.DataFrame, kind: Kind, problems: RowProblems, unit: str = "line") -> pl.DataFrame:
    """Reports by `number`, and leaves out, the rows that break a rule of their kind."""
    faults = field_faults(spec for spec in SOURCE_FIELDS if spec.name in rows)
    good, faulty = split_faulty(rows, faults | record_faults(kind, rows.columns))
    problems.add(faulty, unit)
    return good


def attach(memory: MemoryTables, recordings: list[Recording]) -> None:
    """Adds a run's memory to the recordings of its tasks. A device that ran no task gets one of its own."""
    by_device = memory.by_device()
    if len(by_device) == len(recordings) == 1:
        # The task table's device may be a guess.
        by_device = {recordings[0].source.device: by_device.popitem()[1]}
    owners, first = {recording.source.device: recording for recording in recordings}, recordings[0]
    for device, records in by_device.items():
        if (owner := owners.get(device)) is None:
            source, session = replace(first.source, device=device), replace(first.session, pmu=False)
            recordings.append(owner := replace(first, source=source, session=session, parts=[Records()]))
        owner.parts[-1].tables |= records.tables
        owner.session = replace(owner.session, labels=owner.session.labels | memory.labels)


def own_recordings(memory: MemoryTables, format: str, path: Path, context: Context) -> list[Recording]:
    """For memory that comes without tasks. Each device's first records name its session."""
    if not (by_device := memory.by_device()):
        raise BadInputError("it has no usable memory record")
    facts = facts_around(path, context)
    facts = replace(facts, labels=facts.labels | memory.labels)
    return [
        identified(records, device, _session_id(records), facts, format, context)
        for device, records in by_device.items()
    ]


def _session_id(records: Records) -> str:
    first = [table[:_IDENTIFYING_RECORDS].to_pydict() for table in records.tables.values()]
    return hashlib.blake2b(orjson.dumps(first), digest_size=8).hexdigest()
