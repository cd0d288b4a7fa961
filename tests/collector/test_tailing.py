import os
import random
import signal
import threading
from contextlib import closing

import pytest

from fleetprof.collector import tailing
from fleetprof.collector.destinations import ToKafka, ToStore
from fleetprof.errors import FleetprofError
from fleetprof.store.files import StoreUnavailableError
from fleetprof.store.store import Store
from tests.collector.helpers import counted, sessions, totals
from tests.processes import FLEETPROF, run_cli, wait_until
from tests.sources.msmonitor_samples import MARKER, STOP, append, collective, kernel, kernels


def adds(store, workload=None):
    count, total = totals(store, workload).get("Add", (0, 0))
    assert total == 10 * count
    return count


def states(store, workload=None):
    return sorted(each["state"] for each in sessions(store, workload))


def test_it_follows_partial_lines_rotation_and_restarts_as_one_session(folder, store, watching):
    watch, torn = watching(), kernel(3)
    append(folder, 0, kernels(0, 3) + torn[:40])
    watch.look()
    assert (adds(store), states(store)) == (3, ["open"])
    append(folder, 0, torn[40:] + collective(4))
    append(folder, 1, kernels(5, 7) + kernel(7, device=1))
    watch.restart().look()
    append(folder, 2, kernel(8) + STOP)
    watch.look()
    assert (adds(store), states(store), watch.said()) == (8, ["ended", "ended"], [])
    assert totals(store, kind="communication") == {"hcom_allReduce_": (1, 70)}
    assert {(each["host"], each["rank"]) for each in sessions(store)} == {("node-1", 3)}
    append(folder, 3, kernels(9, 11))
    watch.look()
    assert (adds(store), states(store)) == (10, ["ended", "ended", "open"])


def test_a_backlog_goes_in_steps(folder, store, watching, monkeypatch):
    monkeypatch.setattr(tailing, "BYTES_A_STEP", 8000)
    append(folder, 0, kernels(0, 70))
    append(folder, 1, kernels(70, 140) + STOP)
    watch = watching()
    watch.look()
    assert (adds(store), states(store), watch.said()) == (140, ["ended"], [])


@pytest.mark.parametrize("watch_first", [True, False])
def test_a_run_counts_once_with_and_without_watch(folder, store, watching, watch_first):
    append(folder, 0, kernels(0, 3))
    append(folder, 1, kernels(3, 5) + STOP)
    steps = [watching().look, lambda: run_cli("collect", folder, "--store", store)]
    for step in steps if watch_first else reversed(steps):
        step()
    assert (adds(store), states(store)) == (5, ["ended"])


def test_what_cannot_be_read_is_reported_once(folder, store, watching):
    watch = watching()
    first = append(folder, 5, kernel(0) + "{oops\n" + kernel(1)[:30])
    watch.look()
    second = append(folder, 6, kernel(2))
    watch.look()
    assert [said.partition(": not JSON")[0] for said in watch.said()] == [
        f"error: {first}, line 2",
        f"error: {first}, line 3",
    ]
    append(folder, 1, kernel(3))
    watch.look()
    assert ["was the clock set back" in said for said in watch.said()] == [True]
    second.unlink()
    append(folder, 7, kernel(4))
    watch.restart().look()
    assert (["lines may be lost" in said for said in watch.said()], adds(store)) == ([True], 3)


def test_a_long_silence_ends_the_session_and_loses_no_later_line(folder, store, watching):
    watch, torn = watching(), kernel(1)
    os.utime(append(folder, 0, kernel(0) + torn[:30]), (0, 0))
    watch.look()
    assert states(store) == ["ended"]
    append(folder, 0, torn[30:])
    watch.look()
    assert (adds(store), states(store)) == (2, ["ended", "open"])


def test_delete_takes_only_closed_files_that_were_read_whole(folder, store, watching):
    watch = watching(delete=True)
    append(folder, 0, kernel(0))
    kept = [append(folder, 1, kernel(1) + MARKER), append(folder, 2, kernel(2) + "{\n")]
    current = append(folder, 3, kernel(3))
    watch.look()
    assert sorted(folder.iterdir()) == [*kept, current]
    watch.said()
    append(folder, 3, STOP)
    watch.look()
    assert (sorted(folder.iterdir()), adds(store), states(store), watch.said()) == (kept, 4, ["ended"], [])


@pytest.mark.parametrize("lands", [True, False])
def test_a_commit_whose_fate_is_unknown_counts_once(folder, store, watching, monkeypatch, lands):
    watch, commit = watching(), Store.commit
    append(folder, 0, kernels(0, 2))
    watch.look()

    def failing(self, work):
        if lands:
            commit(self, work)
        raise StoreUnavailableError("no answer")

    append(folder, 0, kernels(2, 5))
    with monkeypatch.context() as patch, pytest.raises(StoreUnavailableError):
        patch.setattr(Store, "commit", failing)
        watch.look()
    append(folder, 0, kernels(5, 6) + STOP)
    watch.look()
    assert (adds(store), states(store), counted(store, None, "duplicate")) == (6, ["ended"], 0)


def test_a_second_collector_takes_over_from_the_store_and_fences_the_first(folder, store, watching, tmp_path):
    first = watching()
    append(folder, 0, kernels(0, 2))
    first.look()
    with closing(ToStore(str(store))) as destination:
        second = watching(destination=destination, state=tmp_path / "other")
        second.look()
        append(folder, 0, kernels(2, 5))
        with pytest.raises(FleetprofError, match="another collector"):
            first.look()
        second.look()
    assert adds(store) == 5


def test_death_after_kafka_s_acknowledgement_sends_the_same_frames_again(
    folder, watching, fleet, monkeypatch
):
    folder /= "workload=resent"
    with fleet.publisher() as publisher:
        watch, send = watching(destination=ToKafka(fleet.kafka, publisher)), ToKafka.send

        def send_and_die(self, messages):
            send(self, messages)
            raise KeyboardInterrupt

        append(folder, 0, kernels(0, 3))
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(ToKafka, "send", send_and_die)
            watch.look()
        append(folder, 0, kernels(3, 5) + STOP)
        watch.restart().look()
    fleet.wait_until_stored()
    assert (adds(fleet.store, "resent"), states(fleet.store, "resent")) == (5, ["ended"])
    assert counted(fleet.store, "resent", "duplicate") == 6


@pytest.mark.parametrize("target", ["kafka", "store"])
def test_sigkill_at_random_moments_loses_and_doubles_nothing(folder, store, fleet, target):
    where, store = (fleet.options, fleet.store) if target == "kafka" else (["--store", store], store)
    workload, chance, enough, written = f"killed-{target}", random.Random(1), threading.Event(), 0
    command = [*FLEETPROF, "collect", folder, "--watch", "--delete", "--poll", 0.01, "--workload", workload]
    assert adds(store, workload) == 0

    def write_as_msmonitor():
        nonlocal written
        while not enough.wait(0.01):
            text = kernels(written, written + 50, device=5)
            for part in (text[:777], text[777:]):
                append(folder, written // 1000, part)
            written += 50
        append(folder, written // 1000, STOP)

    writer = threading.Thread(target=write_as_msmonitor)
    writer.start()
    try:
        for _ in range(3):
            process, before = fleet.start(*command, *where), written
            wait_until(lambda before=before: adds(store, workload) > before, lambda p=process: p.log, 60)
            enough.wait(chance.random() / 5)
            process.stop(signal.SIGKILL)
    finally:
        enough.set()
        writer.join()
    process = fleet.start(*command, *where)
    wait_until(
        lambda: states(store, workload) == ["ended"] and not any(folder.iterdir()), lambda: process.log
    )
    assert (process.stop(), "error" in process.log) == (0, False)
    assert (adds(store, workload), counted(store, workload, "lost")) == (written, 0)
