import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from fleetprof.broker.settings import KafkaSettings
from fleetprof.broker.topics import BrokerUnavailableError
from fleetprof.collector import captures as capturing
from fleetprof.collector import deletion
from fleetprof.collector.destinations import ToKafka
from fleetprof.collector.publisher import Publisher
from fleetprof.collector.readiness import Survey
from fleetprof.collector.spool import Spool
from fleetprof.errors import FleetprofError
from tests.collector.helpers import sessions, totals
from tests.processes import FLEETPROF, Process, run_cli, wait_until
from tests.sources.samples import HEADER, db_info, db_task, read, row, write, write_db

SUMMARY = "mindstudio_profiler_output/op_summary_20270102120000.csv"
DETAILS = "ASCEND_PROFILER_OUTPUT/kernel_details.csv"


def table(tasks, first=1):
    return [HEADER, *(row(task) for task in range(first, first + tasks))]


def msprof_capture(folder, tasks=3, first=1, ended=True):
    capture = folder / f"PROF_{first}"
    write(capture / "device_0/start_info.0", "{}")
    write(capture / SUMMARY, *table(tasks, first))
    if ended:
        write(capture / "device_0/end_info.0", "{}")
    return capture


def count(store):
    return sum(count for count, _ in totals(store).values())


def test_a_capture_is_sent_once_and_remembered(folder, store, watching, monkeypatch):
    watch = watching()
    msprof_capture(folder / "job/today")
    write(folder / "train_log.jsonl", '{"loss": 1}')
    watch.look()
    assert (count(store), watch.said(), sessions(store)[0]["host"]) == (3, [], "node-1")
    monkeypatch.setattr(capturing, "take", None)
    watch.restart().look()
    assert (count(store), watch.said()) == (3, [])


def test_nothing_is_taken_until_it_has_settled(folder, store, watching):
    write(folder / "op_summary.csv", *table(2))
    watching(settle=600).look()
    assert count(store) == 0


def test_an_aborted_capture_is_reported_once_and_taken_if_it_ends(folder, store, watching):
    capture, watch = msprof_capture(folder, ended=False), watching()
    watch.look()
    assert watch.said() == []
    watch.restart(give_up=0).look()
    assert watch.said() == [
        f"error: {capture}: device_0 has no end_info: the run was aborted, or is still going on"
    ]
    write(capture / "device_0/sample.json", "{}")
    watch.restart().look()
    assert (watch.said(), count(store)) == ([], 0)
    write(capture / "device_0/end_info.0", "{}")
    watch.look()
    assert (watch.said(), count(store)) == ([], 3)


def test_an_export_in_the_making_is_neither_taken_nor_pre_empted(folder, store, watching):
    capture, watch = msprof_capture(folder), watching()
    text = (capture / SUMMARY).read_text()
    (capture / SUMMARY).unlink()
    write_db(capture / "msprof_20270102120000.db", TASK=[db_task(1, 0, 5)], COMPUTE_TASK_INFO=[db_info(1)])
    for written in (None, "", text[:-30]):
        if written is not None:
            (capture / SUMMARY).write_text(written)
        watch.look()
        assert (count(store), watch.said()) == (0, [])
    (capture / SUMMARY).write_text(text)
    watch.look()
    assert count(store) == 3


def test_a_table_that_stays_cut_or_lacks_a_slice_is_reported_and_not_counted(folder, store, watching):
    (folder / "op_summary.csv").write_text("\n".join(table(3))[:-20])
    write(folder / "op_summary_slice_1_20270102120000.csv", *table(2, 11))
    watch = watching(give_up=0)
    watch.look()
    cut, lacking = sorted(watch.said(), key=lambda text: "slice_1" in text)
    assert ("middle of a line" in cut, "lacks 1 of its slices" in lacking, count(store)) == (True, True, 0)
    write(folder / "op_summary_slice_0_20270102120000.csv", *table(4, 5))
    watch.look()
    assert (count(store), watch.said()) == (6, [])


def test_pytorch_s_parser_is_waited_for_and_its_failure_is_reported(folder, store, watching):
    watch = watching()
    for name in ("good_ascend_pt", "failed_ascend_pt"):
        write(folder / name / "FRAMEWORK/torch.op_range", "")
        write(folder / name / "profiler_info_0.json", "{}")
    write(folder / "good_ascend_pt" / DETAILS, *table(2))
    watch.look()
    assert (count(store), watch.said()) == (0, [])
    write(folder / "good_ascend_pt" / DETAILS, *table(5))
    for name in ("good_ascend_pt", "failed_ascend_pt"):
        write(folder / name / "ASCEND_PROFILER_OUTPUT/analyse.done")
    watch.look()
    (said,) = watch.said()
    assert (count(store), said.startswith(f"error: {folder / 'failed_ascend_pt'}")) == (5, True)


def test_a_file_that_is_replaced_is_a_new_run_and_one_that_grows_is_reported(folder, store, watching):
    watch = watching()
    for first in (1, 100):
        write(folder / "kernel_details.csv", *table(20, first))
        watch.look()
    assert (count(store), watch.said()) == (40, [])
    write(folder / "kernel_details.csv", *table(25, 100))
    watch.look()
    (said,) = watch.said()
    assert ("had 60 records when it was sent and ended, and has 75 now" in said, count(store)) == (True, 40)


def test_a_poll_enters_few_of_many_old_captures(folder, watching, monkeypatch):
    for number in range(200):
        write(folder / f"PROF_{number}/device_0/start_info.0", "{}")
    watch = watching(give_up=0)
    watch.look()
    assert len(watch.said()) == 200
    surveyed, survey = [], Survey.of
    monkeypatch.setattr(Survey, "of", lambda paths: surveyed.append(paths) or survey(paths))
    watch.restart().look()
    assert len(surveyed) == 3 * capturing._RECHECKS_A_POLL


def test_every_real_capture_gives_what_one_collection_gives(captures, store, watching):
    watch = watching(captures, give_up=0)
    watch.look()
    # One real table has no line end after its last row, which a watcher cannot tell from a cut.
    cut = read(captures / "kernel-details-only/compute_advice").only.source.session
    expected = {(each.source.session, each.source.device) for each in read(captures).recordings}
    assert {(each["session"], each["device"]) for each in sessions(store)} == expected - {(cut, 0)}
    assert any("raw-310b-aborted" in said and "aborted, or" in said for said in watch.said())


def test_delete_removes_a_real_capture_and_nothing_beside_it(captures, folder, store, watching):
    shutil.copytree(captures / "raw-910b-div-level1", folder / "job", copy_function=shutil.copyfile)
    for inside, _, _ in os.walk(folder):
        os.chmod(inside, 0o755)  # noqa: PTH101
    notes = write(folder / "job/notes.txt", "mine")
    write(folder / "op_summary.csv", *table(2))
    watch = watching()
    watch.look()
    assert (count(store), (folder / "op_summary.csv").exists()) == (512, True)
    # Its raw slices were enough, but msprof has not written its CSVs and may still be at work.
    watch.restart(delete=True).look()
    assert len(list(folder.rglob("*"))) > 20
    watch.restart(give_up=0).look()
    assert (sorted(folder.rglob("*")), watch.said(), count(store)) == ([notes.parent, notes], [], 512)


@pytest.mark.parametrize(
    ("name", "lines", "cause"),
    [
        ("notes.txt", ["mine"], "it holds notes.txt"),
        ("ASCEND_PROFILER_OUTPUT/l2_cache.csv", ["a"], "l2_cache.csv, which was not read"),
        ("ASCEND_PROFILER_OUTPUT/memory_record.csv", ["a"], "not all of it was read"),
        ("device_1/sample.json", ["{}"], "nothing was read of device_1"),
        (SUMMARY, [*table(2), row(9, duration="soon")], "not all of it was read"),
    ],
)
def test_delete_keeps_what_was_not_all_delivered(folder, store, watching, name, lines, cause):
    write(msprof_capture(folder, tasks=2) / name, *lines)
    before, watch = sorted(folder.rglob("*")), watching(delete=True)
    watch.look()
    assert (sorted(folder.rglob("*")), count(store)) == (before, 2)
    assert cause in watch.said()[-1]


def test_delete_follows_no_link_and_leaves_the_watched_folder(folder, store, tmp_path, watching):
    elsewhere = tmp_path / "elsewhere"
    (folder / "linked").symlink_to(msprof_capture(elsewhere / "a").parent)
    inner = msprof_capture(folder, first=10)
    (inner / SUMMARY).unlink()
    (inner / SUMMARY).symlink_to(write(elsewhere / "table.csv", *table(3, 10)))
    before, watch = sorted([*folder.rglob("*"), *elsewhere.rglob("*")]), watching(delete=True)
    watch.look()
    assert (sorted([*folder.rglob("*"), *elsewhere.rglob("*")]), count(store)) == (before, 6)
    assert ["is a symbolic link" in said for said in watch.said()] == [True, True]
    watched = msprof_capture(tmp_path, first=20)
    watching(watched, delete=True).look()
    assert (list(watched.iterdir()), count(store)) == ([], 9)


def test_a_deletion_that_was_cut_short_is_finished_and_not_read_again(folder, store, watching, monkeypatch):
    capture, watch = msprof_capture(folder), watching(delete=True, give_up=0)

    def die_halfway(*_):
        (capture / "device_0/end_info.0").unlink()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(deletion, "_remove", die_halfway)
        watch.look()
    watch.restart().look()
    assert (capture.exists(), watch.said(), count(store)) == (False, [], 3)


def test_the_spool_is_not_delivery(folder, watching, fleet, tmp_path, monkeypatch):
    capture = msprof_capture(folder / "workload=spooled")
    with closing(Publisher(fleet.kafka, Spool(tmp_path / "spool", 0))) as publisher:
        watch = watching(destination=ToKafka(fleet.kafka, publisher), delete=True)
        assert publisher.flush()
        with monkeypatch.context() as patch, pytest.raises(BrokerUnavailableError):
            # Kafka goes away after the watcher has found it well.
            patch.setattr(KafkaSettings, "topic", lambda *_: "absent")
            patch.setitem(publisher._sender._producer.config, "max_block_ms", 100)
            watch.look()
        assert capture.exists() and publisher.dropped_records
        assert publisher.deliver(30)
        watch.look()
    fleet.wait_until_stored()
    assert (capture.exists(), totals(fleet.store, "spooled")["MatMul"][0]) == (False, 3)
    assert sessions(fleet.store, "spooled")[0]["state"] == "ended"


def test_a_state_file_is_not_shared_and_a_newer_one_is_refused(watching, tmp_path):
    watch = watching()
    with pytest.raises(FleetprofError, match="another collector is watching"):
        watching()
    watch.close()
    (path,) = (tmp_path / "state").rglob("*.db")
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(FleetprofError, match="format version 99"):
        watching()


def test_the_command_outlasts_a_store_s_absence_and_ends_on_sigterm(folder, store, tmp_path):
    msprof_capture(folder / "namespace=ml/pod_name=train-0")
    own_pod = {"KUBERNETES_SERVICE_HOST": "x", "POD_NAME": "collector-x", "CONTAINER_NAME": "collector"}
    command = [*FLEETPROF, "collect", folder, "--watch", "--store", store, "--settle", 0.1]
    process = Process(command, tmp_path / "log", own_pod | {"FLEETPROF_POLL": "0.05"})
    try:
        process.wait_for_log("delivered 9 records")
        store.rename(tmp_path / "away")
        store.touch()
        msprof_capture(folder, first=10)
        process.wait_for_log("delivery is held back")
        store.unlink()
        (tmp_path / "away").rename(store)
        wait_until(lambda: count(store) == 6, lambda: process.log)
        assert process.stop() == 0
    finally:
        process.popen.kill()
    assert sorted(each["labels"] for each in sessions(store)) == [
        json.dumps(labels, separators=(",", ":"))
        for labels in ({"namespace": "ml", "pod_name": "train-0"}, {})
    ]
    assert run_cli("collect", folder, "--store", store).stderr.count("counts once") == 2
    assert count(store) == 6


def test_a_run_counts_once_through_kafka_with_and_without_watch(folder, watching, fleet):
    """Only the watcher gives it a host, so the two copies may meet different partitions."""
    msprof_capture(folder, first=50)
    with fleet.publisher() as publisher:
        watching(destination=ToKafka(fleet.kafka, publisher)).look()
    fleet.run("collect", folder)
    fleet.wait_until_stored()
    assert totals(fleet.store, "unassigned")["MatMul"][0] == 3
