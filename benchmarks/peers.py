"""The programs that a worker is measured beside. Each gives its CPU seconds and its totals."""

import json
import subprocess
import sys
import time
import uuid
from contextlib import closing
from pathlib import Path

import polars as pl

from benchmarks.harness import ONE_CORE
from fleetprof.broker.sender import Message, Sender
from fleetprof.broker.topics import ensure_topics
from fleetprof.engine.merging import DURATION_SUMS
from fleetprof.engine.sketch import GROWTH
from fleetprof.records.frame import decode_frame, encode_frame
from fleetprof.records.json_lines import encode_lines
from fleetprof.records.results import WINDOW_NS
from ops.kafka.broker import fetch_jars

HERE = Path(__file__).parent
GROUP = ("host", "device", "op_type", "task_type")
_FRAMES_A_PASS = 40


def publish_as_json(cluster, frames, lines_a_message):
    ensure_topics(cluster.kafka)
    with closing(Sender(cluster.kafka)) as sender:
        for frame in frames:
            lines = encode_lines(frame.source, frame.records).splitlines()
            for first in range(0, len(lines), lines_a_message):
                sender.send(
                    Message(
                        "tasks", frame.source.message_key, b"\n".join(lines[first : first + lines_a_message])
                    )
                )
        sender.flush()


def totals(op_rows):
    return sorted(op_rows.group_by(GROUP).agg(DURATION_SUMS).rows())


def _run(command, cluster, tasks):
    out = cluster.folder / "peer.json"
    options = {
        "brokers": cluster.kafka.brokers,
        "topic": cluster.kafka.topic("tasks"),
        "group": uuid.uuid4().hex,
        "state-dir": cluster.folder / "peer",
        "tasks": tasks,
        "out": out,
    }
    arguments = [f"--{name}={value}" for name, value in options.items()]
    subprocess.run([*ONE_CORE, *command, *arguments], check=True, stderr=subprocess.DEVNULL)
    result = json.loads(out.read_text())
    return result["cpu_seconds"], sorted(map(tuple, result["totals"]))


def quix_streams(python, cluster, tasks, *options):
    return _run([python, HERE / "quix_peer.py", *options], cluster, tasks)


def kafka_streams(cluster, tasks):
    jars = fetch_jars(HERE / "kafka_streams/pom.xml")
    return _run(
        ["java", "-Xms2g", "-Xmx2g", "-cp", f"{jars}/*", HERE / "kafka_streams/Peer.java"], cluster, tasks
    )


def bare_polars(folder, frames):
    """Eager frames decoded, joined and grouped in memory: no broker, state, validation or commit."""
    path = folder / "frames.arrow"
    pl.DataFrame({"frame": [encode_frame(f) for f in frames if "task" in f.records.tables]}).write_ipc(path)
    done = subprocess.run(
        [*ONE_CORE, sys.executable, "-m", "benchmarks.peers", path], check=True, capture_output=True
    )
    seconds, found = json.loads(done.stdout)
    return seconds, [tuple(row) for row in found]


def _join_and_group(messages):
    frames = [decode_frame(message) for message in messages]

    def stacked(tables):
        return pl.concat(
            pl.DataFrame(table).with_columns(frame=pl.lit(n, pl.UInt32)) for n, table in enumerate(tables)
        )

    key = pl.struct("frame", "stream", "batch", "task", "context").hash().alias("key")
    infos = stacked(f.records.tables["task_info"] for f in frames).select(key, "shared")
    tasks = stacked(f.records.tables["task"] for f in frames).select(
        key, "frame", window=pl.col("start_ns") // WINDOW_NS, ns=pl.col("end_ns") - pl.col("start_ns")
    )
    cells = (
        tasks.join(infos, "key")
        .group_by("frame", "shared", "window", bucket=pl.col("ns").log(GROWTH).cast(pl.Int16))
        .agg(count=pl.len().cast(pl.Int64), total_ns=pl.sum("ns"), min_ns=pl.min("ns"), max_ns=pl.max("ns"))
    )
    names = stacked(
        pl.DataFrame(f.records.shared["task_info"]).select("op_type", "task_type").with_row_index("shared")
        for f in frames
    )
    sources = pl.DataFrame(
        [(f.source.host, f.source.device) for f in frames], ["host", "device"], orient="row"
    )
    return cells.join(names.join(sources.with_row_index("frame"), "frame"), ["frame", "shared"])


if __name__ == "__main__":
    given, started = pl.read_ipc(sys.argv[1])["frame"].to_list(), time.process_time()
    parts = [
        _join_and_group(given[first : first + _FRAMES_A_PASS])
        for first in range(0, len(given), _FRAMES_A_PASS)
    ]
    found = totals(pl.concat(parts))
    print(json.dumps([time.process_time() - started, found]))
