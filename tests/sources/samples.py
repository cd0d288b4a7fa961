"""Small made-up captures, and a short way to read them."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass

import polars as pl

from fleetprof.sources.reading import Overrides, read_paths

T0 = 1_700_000_000_000_000_000
NO_ID = 2**32 - 1

HEADER = (
    "Device_id,Model ID,Task ID,Stream ID,Op Name,OP Type,Task Type,Task Start Time(us),Task Duration(us),"
    "Input Shapes,Context ID,aicore_time(us),aic_total_cycles"
)


def row(task=1, name="mm", start=None, duration="12.380", device=0, task_type="AI_CORE"):
    start = start or f"{T0 // 1000 + task * 100_003}.123\t"
    return (
        f'{device},{NO_ID},{task},2,{name},MatMul,{task_type},{start},{duration},"""8,16;8""",N/A,1.25,4000'
    )


def write(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def write_db(path, **tables):
    """Each table is a list of rows. Texts in the tables of tasks become ids into STRING_IDS."""
    strings = {}
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as db, db:
        for table, rows in tables.items():
            db.execute(f"CREATE TABLE {table} ({', '.join(rows[0])})")
            for values in (list(each.values()) for each in rows):
                if "TASK" in table or table == "COMMUNICATION_OP":
                    values = [
                        strings.setdefault(v, len(strings)) if isinstance(v, str | bytes) else v
                        for v in values
                    ]
                db.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values))})", values)
        db.execute("CREATE TABLE STRING_IDS (value TEXT, id INTEGER)")
        db.executemany("INSERT INTO STRING_IDS VALUES (CAST(? AS TEXT), ?)", strings.items())
    return path


def db_task(id, start, end, type="KERNEL_AICORE", **others):
    key = {
        "deviceId": 0,
        "streamId": 2,
        "taskId": id,
        "contextId": NO_ID,
        "modelId": NO_ID,
        "connectionId": id,
    }
    return {"globalTaskId": id, "startNs": T0 + start, "endNs": T0 + end, "taskType": type, **key, **others}


def db_info(id, name="mm", **others):
    return {"globalTaskId": id, "name": name, "opType": "MatMul", "taskType": "AI_CORE", **others}


@dataclass
class Result:
    recordings: list
    problems: list

    @property
    def only(self):
        (recording,) = self.recordings
        return recording

    @property
    def rejections(self):
        return [str(problem) for problem in self.problems if problem.rejected]

    @property
    def notes(self):
        return [str(problem) for problem in self.problems if not problem.rejected]

    @property
    def tasks(self):
        return tasks_of(self.only)


def read(*paths, with_pmu=True, **overrides):
    problems = []
    return Result(
        list(read_paths(paths, Overrides(**overrides), problems.append, with_pmu=with_pmu)), problems
    )


def tasks_of(recording):
    """One row an execution, with its task info and a column a PMU metric."""
    (records,) = recording.parts
    key = ["stream", "task", "batch", "context"]
    tasks = records.rows("task").drop("order")
    for kind in ("task_info", "pmu"):
        if kind in records.tables:
            other = records.rows(kind).drop("order", "end_ns", strict=False)
            tasks = tasks.join(other, on=key, how="left", validate="1:1", maintain_order="left")
    if "values" in tasks:
        names = enumerate(metrics_of(recording))
        tasks = tasks.with_columns(pl.col("values").list.get(place).alias(name) for place, name in names)
    duration = pl.col("end_ns") - pl.col("start_ns")
    return tasks.drop("values", "metrics", strict=False).with_columns(duration_ns=duration)


def metrics_of(recording):
    shared = recording.parts[0].shared
    return shared["pmu"]["metrics"][0].as_py().split(",") if "pmu" in shared else []
