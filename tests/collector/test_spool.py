"""The collector while Kafka is away."""

import socket
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from fleetprof.broker import sender as sending
from fleetprof.broker.sender import Message
from fleetprof.broker.topics import ensure_topics
from fleetprof.collector.publisher import Publisher
from fleetprof.collector.spool import Spool
from fleetprof.errors import FleetprofError
from fleetprof.simulate.fleet import Fleet, FleetSpec
from tests.making import T0, as_lines, info, task


@pytest.fixture
def nobody():
    """An address on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


def test_frames_wait_on_disk_and_the_next_run_sends_them(cluster, nobody, tmp_path):
    for name in ("first", "second"):
        (tmp_path / f"{name}.jsonl").write_bytes(
            as_lines([r | {"session": name} for r in (info(1, name), task(1))])
        )
    spool = ["--spool", tmp_path / "spool"]
    failed = cluster.run(
        "collect", tmp_path / "first.jsonl", *spool, "--brokers", nobody, "--patience", 0, status=1
    )
    assert "The next run sends the 2 frames kept here" in failed.stderr
    cluster.run("collect", tmp_path / "second.jsonl", *spool)
    cluster.start_worker()
    cluster.wait_until_stored()
    assert sorted(cluster.rows("op")["op_type"]) == ["first", "second"]
    assert len(Spool(tmp_path / "spool")) == 0


def test_past_the_cap_drops_are_counted_and_reach_the_fleet_even_if_the_source_then_dies(cluster, nobody):
    cap, fleet = 200_000, Fleet(FleetSpec(devices=2, pmu=True, rate=1000), T0)
    frames = [frame for _ in range(20) for frame in fleet.advance(1)]
    with closing(
        Publisher(replace(cluster.kafka, brokers=nobody), Spool(cluster.folder / "spool", cap))
    ) as cut_off:
        cut_off.send(frames)
        assert not cut_off.flush()
    assert 0 < cut_off.dropped_records < sum(frame.size for frame in frames)
    assert cut_off.spool.path.stat().st_size < cap + 50_000

    cluster.publish([])
    cluster.start_worker()
    cluster.wait_until_stored()
    assert cluster.counted("lost") == cut_off.dropped_records
    cluster.publish([*frames, *fleet.end()])
    cluster.wait_until_stored()
    assert (cluster.counted("lost"), cluster.rows("op")["count"].sum()) == (0, fleet.tasks)


def test_bytes_in_flight_are_bounded(cluster, monkeypatch):
    monkeypatch.setattr(sending, "MAX_BYTES_IN_FLIGHT", 500_000)
    ensure_topics(cluster.kafka)
    with closing(sending.Sender(cluster.kafka)) as sender:
        for _ in range(200):
            sender.send(Message("tasks", b"key", bytes(100_000)))
            assert 0 < sender.bytes_in_flight <= 500_000
        sender.flush()
    assert sum(cluster.end_offsets().values()) == 200


def test_a_spool_of_a_newer_format_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "spool.db")) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(FleetprofError, match="format version 2"):
        len(Spool(tmp_path))
