"""Publishes your own records to Kafka. See docs/api.md.

Importing this module is cheap. Arrow, Polars and Kafka's client are loaded when a session opens.
"""

import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from fleetprof.collector.given_records import Tables
    from fleetprof.records.frame import Frame

__all__ = ["Session"]


class Session:
    """One device during one run. Any thread may publish to it, and none waits for Kafka.

    `settings` are the options of `fleetprof collect`, such as `brokers`, `device`, `workload` and `labels`.
    One that is not given comes from its FLEETPROF_* variable. Set `pmu` if `pmu` records will follow.
    """

    def __init__(self, *, chip: str | None = None, pmu: bool = False, **settings: Any) -> None:
        from fleetprof.collector.feed import Feed
        from fleetprof.collector.given_records import Held
        from fleetprof.collector.live_settings import live_settings
        from fleetprof.records import session
        from fleetprof.records.framing import Framer
        from fleetprof.records.kinds import SESSION
        from fleetprof.records.rules import checked_values

        live = live_settings(settings)
        if (device := live.identity.overrides.device) is None:
            raise ValueError("`device` is missing: give it, or set FLEETPROF_DEVICE")
        stated = session.Session(**checked_values(SESSION.fields, {"chip": chip, "pmu": pmu}))
        # Never the caller's choice: records are numbered from 0, so a reused id would look like repeats.
        self.id = uuid.uuid4().hex[:16]
        source = session.Source(live.host, device, self.id)
        self._framer = Framer(source, live.identity.session(stated), "client:1")
        self._held = Held()
        self._feed = Feed(live, self._frames)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def publish_columns(self, kind: str, /, **columns: Any) -> None:
        """Records of one kind, with a list or an array for each field. A single value serves every row.

        Raises ValueError, naming the field, if any is wrong. None of them is published then.
        """
        from fleetprof.collector.given_records import from_columns

        self._refuse_in_child()
        self._hold(from_columns(kind, columns))

    def publish_records(self, records: Iterable[Mapping[str, Any]]) -> None:
        """Records of any kinds, each with its `kind` and its fields. Raises as `publish_columns` does."""
        from fleetprof.collector.given_records import from_records

        self._refuse_in_child()
        self._hold(from_records(records))

    @property
    def dropped(self) -> int:
        """How many records there was no room for. The fleet counts them as lost."""
        return self._held.dropped + self._feed.dropped_records

    def close(self) -> bool:
        """Ends the session. True if every record is in Kafka; false if some are spooled or were dropped."""
        return self._feed.close() and not self.dropped

    def _refuse_in_child(self) -> None:
        if self._feed.is_inherited:
            raise RuntimeError(
                "a session cannot cross a fork: start the process with `spawn`, and open its own"
            )

    def _hold(self, tables: "Tables") -> None:
        if "pmu" in tables and not self._framer.session.pmu:
            raise ValueError("`pmu` records need a session opened with pmu=True")
        self._held.add(tables)
        if self._held.is_filling:
            self._feed.hurry()

    def _frames(self, last: bool) -> Iterator["Frame"]:
        records, dropped = self._held.take(last)
        yield from self._framer.cut(records)
        yield from (self._framer.skip(topic, count) for topic, count in dropped.items())
        if last:
            yield self._framer.end()
