"""A bad Kafka message goes to the rejected topic and never stops a worker."""

import json
import sys

from fleetprof.records.frame import encode_frame
from fleetprof.records.session import Source
from tests.making import Sender, as_lines, info, task
from tests.records.test_frames import BOMB, with_header


def test_bad_messages_are_rejected_with_their_reason_and_good_records_beside_them_are_kept(cluster):
    frame = encode_frame(Sender(Source("framed", 0, "s")).frames(info(1, "Framed"), task(1))[0])
    mixed = as_lines([info(1, "Mixed")]) + b"not json\n" + as_lines([task(1), task(1, stream="x")])
    bad = {
        frame[:-5]: "checksum",
        frame[:4] + b"\x09" + frame[5:]: "format version 9",
        with_header(frame, BOMB, tables=[["task", 2**29]]): "inflates",
        b"[" * 500_000: "not JSON",
        b"\xfe\xff\x00\x1b[31m": "not JSON",
        mixed: "line 2: not JSON",
        with_header(frame, reading="other/1"): "cannot go on as other/1",
    }
    worker = cluster.start_worker()
    cluster.produce([frame, *bad, b"", None, *(f"noise {n}".encode() for n in range(200))])
    cluster.produce([as_lines([task(1, 5000)])], compression_type="gzip")
    cluster.wait_until_stored()
    assert dict(cluster.rows("op").select("op_type", "count").group_by("op_type").sum().rows()) == {
        "Framed": 1,
        "Mixed": 2,
    }
    assert worker.stop() == 0

    reasons = {
        record.value: dict(record.headers)["reason"].decode() for record in cluster.read_topic("rejected")
    }
    only_bad_lines = b"not json\n" + as_lines([task(1, stream="x")]).rstrip()
    for message, cause in bad.items():
        assert cause in reasons[only_bad_lines if message == mixed else message]
    assert len(reasons) == len(bad) + 200
    assert (cluster.counted("rejected", "message"), cluster.counted("rejected", "line")) == (3, 204)
    assert worker.log.count("rejected offset") == 5
    assert "204 rejected lines" in cluster.report().stdout


def test_rejected_messages_are_listed_and_replayed_once(cluster):
    first = Sender(format="first")
    cluster.start_worker()
    # A second reading is refused while the first is open.
    cluster.publish(first.frames(info(1), task(1)))
    cluster.produce([b"garbage"])
    waiting_frame = encode_frame(Sender(format="second").frames(info(1), task(1))[0])
    cluster.produce([waiting_frame])
    cluster.publish(first.end())
    cluster.wait_until_stored()
    cluster.wait_for_messages("rejected", 2)

    def listed():
        return [json.loads(line) for line in cluster.run("rejected", "--format", "json").stdout.splitlines()]

    assert sorted((row["start"] or "", row["replayed"], row["key"]) for row in listed()) == [
        ("", False, "node-1/0"),
        ("garbage", False, "node-1/0"),
    ]
    assert "Replayed 2 rejected messages" in cluster.run("rejected", "--replay").stderr
    cluster.wait_until_stored()
    cluster.wait_for_messages("rejected", 3)
    # The frame is now known as a repeat, and the word is still bad.
    assert cluster.counted("duplicate") == 2
    assert sorted((row["start"] or "", row["replayed"]) for row in listed()) == [
        ("", True),
        ("garbage", False),
        ("garbage", True),
    ]
    assert "Replayed 1 rejected message." in cluster.run("rejected", "--replay").stderr
    assert cluster.rows("op")["count"].sum() == 1


BUGGY_WORKER = """
from fleetprof.cli.main import main
from fleetprof.engine.engine import Engine

process = Engine.process

def fail_halfway(self, frames, stored):
    refused = process(self, frames, stored)
    assert all(frame.source.session != "poison" for frame in frames)
    return refused

Engine.process = fail_halfway
main()
"""


def test_a_message_that_trips_a_bug_is_singled_out_and_the_rest_count_once(cluster):
    good, poison = as_lines([info(1), task(1)]), as_lines([task(1)], Source("node-1", 0, "poison"))
    cluster.produce([good] * 13 + [poison] + [good] * 7)
    worker = cluster.start_worker(program=(sys.executable, "-c", BUGGY_WORKER))
    cluster.wait_until_stored()
    assert worker.stop() == 0
    assert (cluster.rows("op")["count"].sum(), cluster.counted("rejected")) == (20, 1)
    assert {record.value for record in cluster.read_topic("rejected")} == {poison}
