"""Small made-up records and frames, and a way to run an engine on them."""

from functools import cache

import orjson
import polars as pl

from fleetprof.records.framing import Framer
from fleetprof.records.json_lines import JsonLines
from fleetprof.records.session import Session, Source
from fleetprof.store.checkpoint import Checkpoint
from fleetprof.store.memory import MemoryStore
from fleetprof.store.store import Commit
from fleetprof.worker.lane import Lane, LaneOptions

T0 = 1_800_000_000 * 10**9
SOURCE = Source("node-1", 0, "s1")


def info(task, op_type="Add", **more):
    described = {"op_name": "op", "op_type": op_type, "task_type": "AI_CORE"}
    return {"kind": "task_info", "stream": 1, "task": task, **described, **more}


def task(number, start=0, duration=1000, **more):
    return {
        "kind": "task",
        "stream": 1,
        "task": number,
        "start_ns": T0 + start,
        "end_ns": T0 + start + duration,
        **more,
    }


def pmu(task, end, cycles=1.0, **more):
    return {
        "kind": "pmu",
        "stream": 1,
        "task": task,
        "end_ns": T0 + end,
        "metrics": "total_cycles",
        "values": [cycles],
        **more,
    }


EVERY_KIND = [
    info(1, input_shapes="8,16;8,16", reusable=False),
    task(1),
    info(2, "MatMul", op_name="矩阵", context=0, batch=3, model_id=7),
    task(2, 2000, context=0, batch=3),
    pmu(1, 500),
    {
        "kind": "communication",
        "op_name": "hcom_1",
        "op_type": "hcom_",
        "start_ns": T0,
        "end_ns": T0 + 9,
        "count": 4,
    },
    {"kind": "memory_event", "time_ns": T0, "op": "malloc", "address": 2**64 - 1, "size": 12},
    {"kind": "memory_sample", "time_ns": T0, "component": "PTA", "reserved_bytes": 5},
    {"kind": "buffer_report", "time_ns": T0, "attempted_records": 9, "stored_records": 7},
]


def as_lines(records, source=SOURCE):
    origin = {"host": source.host, "device": source.device, "session": source.session}
    return b"".join(orjson.dumps(origin | record) + b"\n" for record in records)


def as_records(records):
    parser = JsonLines()
    parser.feed(as_lines(records))
    assert not parser.take_faults()
    (stretch,) = parser.stretches()
    return stretch.records


class Sender:
    """Frames one source's records, a call at a time."""

    def __init__(self, source=SOURCE, format="test", **session):
        self.source = source
        self._framer = Framer(source, Session(**session), format)

    def frames(self, *records, watermark=None):
        return list(self._framer.cut(as_records(records), 0 if watermark is None else T0 + watermark))

    def end(self, last=True):
        return [self._framer.end(last)]


class Rig:
    """An engine, with the store's part played in memory."""

    def __init__(self, **options):
        self._options = LaneOptions(**options)
        self.lane = Lane("rig", self._options)
        self.store = MemoryStore()

    @property
    def engine(self):
        return self.lane.engine

    def feed(self, frames):
        return self.lane.process(frames, self.store.sessions(self.engine.strangers(frames)))

    def commit(self):
        self.store.commit(Commit(self.lane.drain()))

    def restart(self):
        self.commit()
        self.lane = Lane("rig", self._options, Checkpoint.decode(self.lane.checkpoint(), "rig"))

    def rows(self, kind):
        self.commit()
        return self.store.scan(kind).collect()

    def counts(self):
        return dict(self.rows("op").group_by("op_type").agg(pl.sum("count")).rows())

    def counted(self, record, outcome):
        return self.rows("tally").filter(record=record, outcome=outcome)["count"].sum()

    def held(self, table):
        self.commit()
        return self.engine.save().tables[table].height


@cache
def one_task():
    """The results of a session with a single execution."""
    rig, sender = Rig(), Sender()
    rig.feed([*sender.frames(info(1), task(1)), *sender.end()])
    return rig.lane.drain()
