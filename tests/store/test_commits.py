"""Claims, the fence, and commits that fail halfway: in a folder and on S3."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from deltalake import DeltaTable

from fleetprof.errors import FleetprofError
from fleetprof.store.checkpoint import Checkpoint
from fleetprof.store.files import Files, StoreUnavailableError
from fleetprof.store.store import Commit, ConflictError, Store
from fleetprof.store.table import Table
from tests.making import SOURCE, one_task
from tests.processes import run_cli


def state(number):
    return Checkpoint({"number": number}, {}).encode()


def stored_tasks(location):
    return Store(location).scan("op").collect()["count"].sum()


def test_a_claim_restores_the_checkpoint_and_fences_the_former_owner(location):
    former, latter = Store(location, create=True), Store(location, create=True)
    assert former.claim(["a", "b"]) == {"a": None, "b": None}
    former.commit(Commit(one_task(), {"a": state(1), "b": state(1)}))
    assert latter.claim(["a"])["a"].facts == {"number": 1}
    with pytest.raises(ConflictError) as conflict:
        former.commit(Commit(one_task(), {"a": state(2), "b": state(2)}))
    assert (conflict.value.lanes, former.owns("a"), former.owns("b")) == ({"a"}, False, True)
    latter.commit(Commit(one_task(), {"a": state(3)}))
    assert stored_tasks(location) == 2
    newest = Store(location)
    assert {lane: found.facts["number"] for lane, found in newest.claim(["a", "b"]).items()} == {
        "a": 3,
        "b": 1,
    }
    assert [len(newest.table.files.names(f"_checkpoints/{lane}")) for lane in "ab"] == [1, 1]


def test_rivals_for_one_lane_never_lose_or_repeat_an_update(location):
    def increment_five_times(_):
        store, done = Store(location, create=True), 0
        while done < 5:
            found = store.claim(["lane"])["lane"]
            try:
                store.commit(Commit(one_task(), {"lane": state(found.facts["number"] + 1 if found else 1)}))
                done += 1
            except ConflictError:
                continue

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(increment_five_times, range(3)))
    assert Store(location).claim(["lane"])["lane"].facts["number"] == stored_tasks(location) == 15


@pytest.mark.parametrize("lanes", [[], ["lane"]])
@pytest.mark.parametrize(("owner", "method"), [(Files, "write"), (Table, "commit")])
def test_a_commit_that_failed_or_only_seemed_to_counts_once_when_repeated(
    location, monkeypatch, lanes, owner, method
):
    store = Store(location, create=True)
    store.claim(lanes)
    commit, original = Commit(one_task(), dict.fromkeys(lanes, state(1))), getattr(owner, method)

    def lose_the_answer(*args, **kwargs):
        original(*args, **kwargs)
        raise StoreUnavailableError("no answer")

    with monkeypatch.context() as patch, pytest.raises(StoreUnavailableError):
        patch.setattr(owner, method, lose_the_answer)
        store.commit(commit)
    store.commit(commit)
    assert stored_tasks(location) == 1


def test_of_two_writers_that_take_the_same_new_session_one_commits(location):
    first, second = Store(location, create=True), Store(location)
    assert first.sessions([SOURCE]) == second.sessions([SOURCE]) == {}
    first.commit(Commit(one_task(), new_sources=[SOURCE]))
    with pytest.raises(ConflictError):
        second.commit(Commit(one_task(), new_sources=[SOURCE]))
    assert stored_tasks(location) == 1


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_store_of_a_newer_format_is_refused_untouched(tmp_path):
    running = Store(str(tmp_path), create=True)
    DeltaTable(tmp_path).alter.set_table_properties({"fleetprof.formatVersion": "2"}, False)
    before = contents(tmp_path)
    with pytest.raises(FleetprofError, match="format version 2"):
        running.commit(Commit(one_task()))
    for command in (
        ["report"],
        ["simulate"],
        ["store", "--maintain"],
        ["worker", "--brokers", "127.0.0.1:1"],
    ):
        assert (
            "format version 2, and this release reads 1"
            in run_cli(*command, "--store", tmp_path, status=1).stderr
        )
    assert contents(tmp_path) == before


def test_a_folder_with_other_files_does_not_become_a_store(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(FleetprofError, match="holds other files"):
        Store(str(tmp_path), create=True)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "damaged"),
        (lambda path: path.write_bytes(b"FPCK\2" + path.read_bytes()[5:]), "format version 2"),
        (lambda path: path.write_bytes(b""), "damaged"),
        (Path.unlink, "missing"),
    ],
)
def test_a_spoilt_checkpoint_is_never_taken_for_a_fresh_start(tmp_path, spoil, cause):
    store = Store(str(tmp_path), create=True)
    store.claim(["lane"])
    store.commit(Commit({}, {"lane": state(1)}))
    spoil(next((tmp_path / "_checkpoints/lane").iterdir()))
    with pytest.raises(FleetprofError, match=cause):
        Store(str(tmp_path)).claim(["lane"])


def test_a_wrong_s3_secret_is_reported_and_not_shown(s3_store):
    Store(s3_store, create=True)
    errors = run_cli(
        "report", "--store", s3_store, env={"AWS_SECRET_ACCESS_KEY": "hunter2hunter2"}, status=1
    ).stderr
    assert "403" in errors or "privileges" in errors
    assert "hunter2" not in errors
