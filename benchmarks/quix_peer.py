"""fleetprof's join and op statistics in Quix Streams, over JSON records.

It is tuned for speed, in ways that give up guarantees which fleetprof's worker keeps:
- State is in plain dicts, about 1.5 times as fast as Quix's RocksDB state. So the commit every 5 s saves
  offsets alone, and a crash loses the statistics.
- One function does all the work, since each step of a dataframe, and a windowed aggregation above all,
  costs time on every record.
- Records are not validated, nothing that waits has a cap, and the garbage collector is off.

It exits with 1, after writing what it has, if the time limit comes before the last execution.
"""

import argparse
import gc
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import orjson
from quixstreams import Application

WINDOW_NS = 60 * 10**9
COMMIT_SECONDS = 5.0
# A bucket's middle is within 1% of all its values.
BUCKETS_A_LOG = 1 / math.log(1.01 / 0.99)

Record = dict[str, Any]
# Stream, batch, task and context.
Key = tuple[int, int, int, int | None]
# Op type, task type, and the input shapes, data types and formats.
Signature = tuple[str, str, str | None, str | None, str | None]


class Statistic:
    __slots__ = ("buckets", "count", "max_ns", "min_ns", "total_ns")

    def __init__(self) -> None:
        self.count = self.total_ns = self.max_ns = 0
        self.min_ns = 2**63
        self.buckets: dict[int, int] = defaultdict(int)


class Source:
    """One session of one device."""

    __slots__ = ("infos", "statistics", "waiting")

    def __init__(self) -> None:
        self.infos: dict[Key, tuple[Signature, bool]] = {}
        self.waiting: dict[Key, list[Record]] = defaultdict(list)
        self.statistics: dict[tuple[int, Signature], Statistic] = defaultdict(Statistic)


class Profiler:
    def __init__(self, executions: int, on_done: Callable[[], None]) -> None:
        self.remaining = executions
        self.cpu_at_first: float | None = None
        self.cpu_at_last: float | None = None
        self._on_done = on_done
        self._sources: dict[tuple[str, int, str], Source] = defaultdict(self._new_source)

    def _new_source(self) -> Source:
        if self.cpu_at_first is None:
            self.cpu_at_first = time.process_time()
        return Source()

    def process(self, record: Record) -> None:
        source, kind = self._sources[record["host"], record["device"], record["session"]], record["kind"]
        if kind not in ("task", "task_info"):
            if kind == "session_end":
                source.infos.clear()
                source.waiting.clear()
            return
        get = record.get
        key = (record["stream"], get("batch") or 0, record["task"], get("context"))
        if kind == "task":
            self._execute(source, key, record)
            return
        op_type = record["op_name"] if record["op_type"] == "N/A" else record["op_type"]
        signature = (
            op_type,
            record["task_type"],
            get("input_shapes"),
            get("input_dtypes"),
            get("input_formats"),
        )
        source.infos[key] = (signature, get("reusable") is not False)
        for task in source.waiting.pop(key, ()):
            self._execute(source, key, task)

    def process_lines(self, message: bytes) -> None:
        """As one array, which orjson reads far faster than line by line."""
        for record in orjson.loads(b"[" + message.replace(b"\n", b",") + b"]"):
            self.process(record)

    def _execute(self, source: Source, key: Key, task: Record) -> None:
        if (info := source.infos.get(key)) is None:
            source.waiting[key].append(task)
            return
        signature, reusable = info
        if not reusable:
            del source.infos[key]
        start_ns = task["start_ns"]
        if (duration := task["end_ns"] - start_ns) >= 0:
            statistic = source.statistics[start_ns // WINDOW_NS, signature]
            statistic.count += 1
            statistic.total_ns += duration
            if duration < statistic.min_ns:
                statistic.min_ns = duration
            if duration > statistic.max_ns:
                statistic.max_ns = duration
            statistic.buckets[math.ceil(math.log(duration or 0.5) * BUCKETS_A_LOG)] += 1
        self.remaining -= 1
        if not self.remaining:
            self.finish()

    def finish(self) -> None:
        self.cpu_at_last = time.process_time()
        self._on_done()

    def totals(self) -> list[list[str | int]]:
        groups: dict[tuple[str, int, str, str], list[Statistic]] = defaultdict(list)
        for (host, device, _), source in self._sources.items():
            for (_, signature), statistic in source.statistics.items():
                groups[host, device, *signature[:2]].append(statistic)
        return [
            [
                *group,
                sum(part.count for part in parts),
                sum(part.total_ns for part in parts),
                min(part.min_ns for part in parts),
                max(part.max_ns for part in parts),
            ]
            for group, parts in sorted(groups.items())
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("--brokers", "--topic", "--group", "--state-dir"):
        parser.add_argument(name, required=True)
    parser.add_argument("--tasks", type=int, required=True, help="stop once this many executions are joined")
    parser.add_argument("--out", type=Path, required=True, help="where to write the results, as JSON")
    parser.add_argument("--time-limit", type=float, default=600, help="in seconds (default: 600)")
    parser.add_argument("--lines", action="store_true", help="messages hold many records, one a line")
    options = parser.parse_args()

    app = Application(
        broker_address=options.brokers,
        consumer_group=options.group,
        state_dir=options.state_dir,
        auto_offset_reset="earliest",
        auto_create_topics=False,
        commit_interval=COMMIT_SECONDS,
        # librdkafka would sleep a second whenever its queue is full, and then run dry.
        consumer_extra_config={"fetch.queue.backoff.ms": 50},
        # This check runs for every message.
        broker_availability_timeout=0,
        loglevel="WARNING",
    )
    profiler = Profiler(options.tasks, app.stop)
    topic = app.topic(options.topic, value_deserializer="bytes" if options.lines else "json")
    app.dataframe(topic).update(profiler.process_lines if options.lines else profiler.process)
    limit = threading.Timer(options.time_limit, profiler.finish)
    limit.daemon = True
    limit.start()
    gc.disable()
    app.run(collect=False)
    limit.cancel()

    first, last = profiler.cpu_at_first, profiler.cpu_at_last
    cpu_seconds = None if first is None or last is None else last - first
    options.out.write_bytes(orjson.dumps({"cpu_seconds": cpu_seconds, "totals": profiler.totals()}))
    if profiler.remaining > 0:
        raise SystemExit(f"stopped with {profiler.remaining} of {options.tasks} executions still to come")


if __name__ == "__main__":
    main()
