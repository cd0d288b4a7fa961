"""What can happen to the topics under a worker."""

import json
import signal
from contextlib import closing
from pathlib import Path

from kafka import KafkaProducer

from fleetprof.broker.topics import ensure_topics
from fleetprof.records.kinds import TOPICS
from fleetprof.simulate.fleet import Fleet, FleetSpec
from tests.making import T0, Sender, as_lines, info, task
from tests.processes import wait_until


def stored_tasks(cluster):
    return cluster.rows("op")["count"].sum()


def test_offsets_that_kafka_has_expired_are_counted_as_lost_and_shown(cluster):
    sender, worker = Sender(), cluster.start_worker()
    cluster.publish(sender.frames(info(1), task(1)))
    cluster.wait_until_stored()
    assert worker.stop() == 0
    cluster.publish([frame for _ in range(3) for frame in sender.frames(task(1), task(1))])
    with cluster.admin() as admin:
        admin.delete_records({place: end for place, end in cluster.end_offsets().items() if end})
    worker = cluster.start_worker()
    cluster.wait_until_stored()
    assert cluster.counted("lost", "message") == 3
    cluster.publish([*sender.frames(task(1)), *sender.end()])
    cluster.wait_until_stored()

    assert (stored_tasks(cluster), cluster.counted("lost", "record")) == (2, 6)
    table = cluster.report().stdout
    assert "3 lost messages (Kafka deleted them unread)" in table
    assert "6 lost records" in table
    wait_until(lambda: worker.metric("fleetprof_device_lost_records", host="node-1") == 6, "the metric")
    assert worker.metric("fleetprof_records_total", outcome="lost", record="message") == 3


def test_transaction_markers_are_no_loss_and_aborted_records_do_not_count(cluster):
    ensure_topics(cluster.kafka)
    settings = {"bootstrap_servers": cluster.kafka.brokers, "transactional_id": cluster.kafka.topic_prefix}
    with closing(KafkaProducer(**settings)) as producer:
        producer.init_transactions()
        for finish in (producer.commit_transaction, producer.abort_transaction) * 2:
            producer.begin_transaction()
            producer.send(cluster.kafka.topic("tasks"), as_lines([info(1), task(1)]), b"node-1/0").get(30)
            finish()
    cluster.start_worker()
    cluster.wait_until_stored()
    assert (stored_tasks(cluster), cluster.counted("lost")) == (2, 0)


def test_a_topic_that_is_made_anew_is_read_from_its_start(cluster):
    worker = cluster.start_worker()
    cluster.produce([as_lines([info(1), task(1)])] * 2)
    cluster.wait_until_stored()
    assert worker.stop() == 0
    with cluster.admin() as admin:
        admin.delete_topics([cluster.kafka.topic("tasks")])
        wait_until(lambda: cluster.kafka.topic("tasks") not in admin.list_topics(), "the deletion")
    cluster.produce([as_lines([task(1)])] * 3)
    cluster.start_worker()
    cluster.wait_until_stored()
    assert stored_tasks(cluster) == 5


def test_a_changed_partition_count_is_refused_until_the_named_procedure_is_followed(cluster, captures):
    worker = cluster.start_worker()
    cluster.run("collect", captures / "torch-csv-level1")
    cluster.wait_until_stored()
    before = cluster.report("--format", "csv").stdout
    assert worker.stop() == 0

    def grow(topics):
        with cluster.admin() as admin:
            admin.create_partitions({cluster.kafka.topic(topic): 7 for topic in topics})
        wait_until(lambda: len(cluster.end_offsets(topics)) == 7 * len(topics), "the partitions")

    grow(TOPICS[:1])
    assert "equal partition counts" in cluster.run("collect", captures / "torch-csv-level1", status=1).stderr
    grow(TOPICS[1:])
    refused = cluster.start_worker()
    assert refused.popen.wait(60) == 1
    assert "had 4 partitions and now have 7" in refused.log
    assert "--accept-partition-change" in refused.log

    cluster.start_worker("--accept-partition-change")
    cluster.run("collect", captures / "torch-csv-level1")
    cluster.wait_until_stored()
    assert cluster.counted("duplicate") > 0
    assert cluster.report("--format", "csv").stdout == before


def test_a_backlog_whose_pmu_topic_is_far_longer_loses_no_counter_in_bounded_memory(cluster):
    """Read as fast as they come, the tasks would outrun their counters by far more than a worker keeps."""
    fleet, sent = Fleet(FleetSpec(devices=1, model="decode", pmu=True), T0), 0
    with cluster.publisher() as publisher:
        for _ in range(100):
            frames = list(fleet.advance(1))
            sent += sum(len(frame.records) for frame in frames if frame.topic == "pmu")
            publisher.send(frames)
        publisher.send(fleet.end())
        assert publisher.deliver(60)
    worker = cluster.start_worker("--commit-seconds", 2)
    cluster.wait_until_stored()
    assert (stored_tasks(cluster), cluster.counted("used", "pmu")) == (fleet.tasks, sent)
    assert worker.peak_mb() < 1000


def test_a_topic_that_has_nothing_yet_holds_nothing_back(cluster):
    fleet = Fleet(FleetSpec(devices=1, model="decode", pmu=True), T0)
    cluster.publish(frame for _ in range(50) for frame in fleet.advance(1) if frame.topic == "tasks")
    worker = cluster.start_worker("--commit-seconds", 2)
    cluster.wait_until_stored()
    assert stored_tasks(cluster) == fleet.tasks > 1_000_000
    assert worker.peak_mb() < 1000


def test_a_worker_listens_only_on_loopback_and_its_series_survive_a_restart(cluster):
    worker = cluster.start_worker().wait_until_ready()
    cluster.publish(Sender().frames(info(1), task(1)))
    cluster.wait_until_stored()
    sockets = {
        link.readlink().name for link in Path(f"/proc/{worker.popen.pid}/fd").iterdir() if link.exists()
    }
    table = [
        line.split()
        for name in ("tcp", "tcp6")
        for line in Path(f"/proc/net/{name}").read_text().splitlines()[1:]
    ]
    listening = [
        fields[1].split(":")[0]
        for fields in table
        if fields[3] == "0A" and f"socket:[{fields[9]}]" in sockets
    ]
    assert listening == ["0100007F"]
    worker.stop(signal.SIGKILL)
    successor = cluster.start_worker()
    wait_until(lambda: successor.metric("fleetprof_device_op_calls_total", op_type="Add") == 1, "the series")


def test_sigterm_commits_what_has_been_read(cluster):
    worker = cluster.start_worker("--commit-seconds", 300)
    worker.wait_for_log("claimed")
    cluster.produce([as_lines([info(1), task(1)])])
    wait_until(lambda: worker.metric("fleetprof_uncommitted_messages"), "the message to be read")
    assert stored_tasks(cluster) == 0
    assert worker.stop() == 0
    assert stored_tasks(cluster) == 1
    assert "op" in [
        json.loads(line)["kind"]
        for record in cluster.read_topic("results")
        for line in record.value.splitlines()
    ]
    with cluster.admin() as admin:
        assert sum(cluster.acknowledged(admin).values()) == 1


def test_a_worker_that_starts_before_its_store_is_usable_waits_for_it(cluster):
    obstacle = cluster.folder / "volume"
    obstacle.touch()
    cluster.store = str(obstacle / "store")
    worker = cluster.start_worker()
    wait_until(lambda: "store" in worker.get("/readyz")[1], "the cause")
    obstacle.unlink()
    worker.wait_until_ready()
    assert worker.stop() == 0
