"""Cuts a source's records into numbered frames."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pyarrow as pa

from fleetprof.records.columns import Records
from fleetprof.records.frame import Frame
from fleetprof.records.kinds import LATEST_TIME_NS, TABLE_KINDS, TOPICS, Topic
from fleetprof.records.session import Session, Source

# Part of every reading's name. Raise it when the same input would be numbered or cut differently.
FRAMING_VERSION = 1

# Tables this large fit Kafka's default limit of 1 MB with their header, even if they do not compress.
MAX_TABLE_BYTES = 900_000
_RECORDS_A_CUT = 24_000
_RECORDS_A_LOCAL_CUT = 600_000

_WATERMARK_COLUMNS = {"task": "start_ns", "communication": "start_ns", "pmu": "end_ns"}


@dataclass
class Recording:
    """All that one source recorded, as a reader of finished files gives it."""

    source: Source
    session: Session
    # Names the reader and its version. Record numbers mean the same only within one format.
    format: str
    # More than one where `session_end` records stand between them.
    parts: list[Records] = field(default_factory=list)
    # False promises that each key has one task info, which lets frames leave `order` out.
    order_matters: bool = True

    def __len__(self) -> int:
        return sum(len(part) for part in self.parts)

    @property
    def reading(self) -> str:
        return _reading(self.format)

    def frames(self, for_wire: bool = True) -> Iterator[Frame]:
        framer = Framer(self.source, self.session, self.format, self.order_matters, for_wire)
        for number, part in enumerate(self.parts, 1):
            last = number == len(self.parts)
            yield from framer.cut(part, LATEST_TIME_NS if last else 0)
            if not last:
                yield framer.end(last=False)
        yield framer.end()


class Framer:
    """Numbers one source's records as they come. Frames that are not for the wire may be of any size."""

    def __init__(
        self, source: Source, session: Session, format: str, order_matters: bool = True, for_wire: bool = True
    ) -> None:
        self.source = source
        self.session = session
        self.reading = _reading(format)
        self._order_matters = order_matters
        self._for_wire = for_wire
        self.sent: dict[str, int] = dict.fromkeys(TOPICS, 0)

    def cut(self, records: Records, watermark_ns: int = 0) -> Iterator[Frame]:
        """Frames for these records, with the topics in step so that neither waits long for the other.

        `watermark_ns` promises that no record given later starts before it.
        """
        orders = {name: table["order"].to_numpy() for name, table in records.tables.items() if len(table)}
        if not orders:
            return
        # For each record, the earliest time among it and those after it.
        earliest = {
            name: np.minimum.accumulate(records.tables[name][column].to_numpy()[::-1])[::-1]
            for name, column in _WATERMARK_COLUMNS.items()
            if name in orders
        }

        def frames(topic: Topic, low: int, high: int) -> Iterator[Frame]:
            spans = {
                name: np.searchsorted(order, np.array([low, high], order.dtype)).tolist()
                for name, order in orders.items()
                if TABLE_KINDS[name].topic == topic
            }
            tables = {name: records.tables[name][a:b] for name, (a, b) in spans.items() if b > a}
            if not tables:
                return
            part = Records(tables, {name: records.shared[name] for name in tables if name in records.shared})
            if self._for_wire:
                part = part.compacted()
                size = sum(table.nbytes for table in (*part.tables.values(), *part.shared.values()))
                if size > MAX_TABLE_BYTES and high - low > 1:
                    yield from frames(topic, low, (low + high) // 2)
                    yield from frames(topic, (low + high) // 2, high)
                    return
            if not self._order_matters or len(tables) == 1:
                part.tables = {name: _without_order(table) for name, table in part.tables.items()}
            later = [earliest[n][b] for n, (_, b) in spans.items() if n in earliest and b < len(orders[n])]
            yield self._frame(topic, part, max(0, int(min([watermark_ns, *later]))))

        merged = np.sort(np.concatenate(list(orders.values())))
        cuts = np.unique(merged[:: _RECORDS_A_CUT if self._for_wire else _RECORDS_A_LOCAL_CUT]).tolist()
        for low, high in pairwise([*cuts, int(merged[-1]) + 1]):
            for topic in TOPICS:
                yield from frames(topic, low, high)

    def skip(self, topic: Topic, dropped: int = 0) -> Frame:
        """An empty frame that tells how far the source has got, so that dropped records show as lost."""
        self.sent[topic] += dropped
        return self._frame(topic, Records(), 0)

    def end(self, last: bool = True) -> Frame:
        """A `session_end`. The last one tells how much was sent, so that a missing tail shows as lost."""
        frame = self._frame("tasks", Records(), LATEST_TIME_NS if last else 0, ends=True)
        frame.totals = dict(self.sent) if last else None
        return frame

    def _frame(self, topic: Topic, records: Records, watermark_ns: int, ends: bool = False) -> Frame:
        first = self.sent[topic]
        frame = Frame(self.source, topic, records, self.session, self.reading, first, watermark_ns, ends)
        self.sent[topic] += frame.size
        return frame


def _reading(format: str) -> str:
    return f"{format}/{FRAMING_VERSION}"


def _without_order(table: pa.RecordBatch) -> pa.RecordBatch:
    """Zeros compress to nothing, and mean that the frame's task infos come before its tasks."""
    return table.set_column(table.schema.get_field_index("order"), "order", np.zeros(len(table), "u4"))
