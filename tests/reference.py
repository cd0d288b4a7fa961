"""What the engine must compute, written as plainly as possible."""

from collections import defaultdict

import polars as pl

KEY = ["stream", "batch", "task", "context"]


def associate(records):
    """Takes one source's records as dicts. Gives (task, info) pairs, and the tasks left without an info."""
    infos, waiting, pairs, unmatched = {}, defaultdict(list), [], []
    for record in [*records, {"kind": "session_end"}]:
        key = tuple(record.get(name) for name in KEY)
        if record["kind"] == "session_end":
            unmatched += [task for tasks in waiting.values() for task in tasks]
            infos, waiting = {}, defaultdict(list)
        elif record["kind"] == "task_info":
            infos[key] = record
        elif record["kind"] == "task" and record["end_ns"] >= record["start_ns"]:
            waiting[key].append(record)
        if key in infos and waiting[key]:
            pairs += [(task, infos[key]) for task in waiting.pop(key)]
            if not infos[key].get("reusable", True):
                del infos[key]
    return pairs, unmatched


def union_ns(spans):
    covered, reached = 0, 0
    for start, end in sorted(spans):
        covered, reached = covered + max(0, end - max(start, reached)), max(reached, end)
    return covered


class Totals:
    """Count and total of each device's op types, for simulated frames: there, each key has one task info."""

    def __init__(self):
        self._infos = {}
        self._sums = []

    def watch(self, frames):
        for frame in frames:
            self.add(frame)
            yield frame

    def add(self, frame):
        source, records = frame.source, frame.records
        if "task_info" in records.tables:
            infos = records.rows("task_info").select(*KEY, "op_type", "task_type")
            # The newest are enough: a task follows its info closely, or replays a graph that is far smaller.
            self._infos[source] = pl.concat([self._infos.get(source, infos.clear()), infos]).tail(60_000)
        if "task" in records.tables:
            tasks = records.rows("task")
            joined = tasks.join(self._infos[source], KEY)
            assert joined.height == tasks.height
            duration = pl.col("end_ns") - pl.col("start_ns")
            sums = joined.group_by("op_type", "task_type").agg(
                count=pl.len().cast(pl.Int64), total_ns=duration.sum()
            )
            self._sums.append(sums.with_columns(host=pl.lit(source.host), device=source.device))

    def expected(self):
        return totals(pl.concat(self._sums))


def totals(op_rows):
    sums = op_rows.group_by("host", "device", "op_type", "task_type").agg(pl.sum("count", "total_ns"))
    return {row[:4]: row[4:] for row in sums.rows()}
