"""One suite for both ways into a store: through Kafka and two workers, and with no broker."""

import json
import shutil

import polars as pl
import pytest

from fleetprof.sources.reading import Overrides, read_paths
from fleetprof.store.memory import MemoryStore
from fleetprof.store.store import Store
from fleetprof.views.catalog import build_view
from fleetprof.views.view import Selection
from fleetprof.worker.ingest import ingest
from fleetprof.worker.lane import LaneOptions
from tests.msprof_answers import assert_same_op_statistic, read_csv
from tests.processes import Cluster, invoke, run_cli, samples, wait_until


class WithoutBroker:
    def __init__(self, folder):
        self.store = folder / "store"

    def collect(self, *args, status=0):
        return run_cli("collect", *args, "--store", self.store, "--task-rows", status=status)


class ThroughKafka:
    def __init__(self, cluster):
        self.cluster, self.store = cluster, cluster.store
        self.workers = [cluster.start_worker("--task-rows") for _ in range(2)]
        wait_until(lambda: all(w.metric("fleetprof_partitions") == 2 for w in self.workers), "an even split")

    def collect(self, *args, status=0):
        done = self.cluster.run("collect", *args, status=status)
        self.cluster.wait_until_stored()
        return done


@pytest.fixture(scope="module")
def through_kafka(brokers, tmp_path_factory):
    cluster = Cluster(brokers, tmp_path_factory.mktemp("contract"))
    try:
        yield ThroughKafka(cluster)
    finally:
        cluster.close()


@pytest.fixture(scope="module", params=["without a broker", "through Kafka"])
def runner(request, tmp_path_factory):
    if request.param == "through Kafka":
        return request.getfixturevalue("through_kafka")
    return WithoutBroker(tmp_path_factory.mktemp("contract"))


def report(runner, workload, view="op-statistic", form="csv"):
    return invoke(
        "report", "--store", runner.store, "--workload", workload, "--view", view, "--format", form
    ).stdout


def test_the_rule_cases(runner, shared):
    runner.collect(shared / "cases/rules.jsonl", "--workload", "rules")
    expected = (shared / "cases/rules.op_statistic.csv").read_text().splitlines()
    lines = report(runner, "rules").splitlines()
    assert lines[0] == expected[0]
    assert sorted(lines) == sorted(expected)
    summary = [
        row["Op Name"] for row in read_csv(report(runner, "rules", "op-summary")) if row["Device_id"] == "1"
    ]
    assert summary == ["op", "opAivKernel", "op"]
    fates = json.loads(report(runner, "rules", "completeness", "json"))
    assert {(row["record"], row["outcome"]): row["count"] for row in fates if row["device"] == 3} == {
        ("task", "used"): 1,
        ("task", "invalid"): 1,
        ("task", "unmatched"): 1,
        ("task_info", "used"): 1,
        ("task_info", "unmatched"): 2,
    }


def test_a_real_capture_gives_msprofs_numbers_and_the_same_views_as_its_files(runner, captures):
    capture = captures / "torch-qwen3-training"
    runner.collect(capture, "--workload", "qwen3", "--label", "team=nlp")
    theirs = read_csv(next(capture.rglob("op_statistic.csv")).read_text())
    assert_same_op_statistic(read_csv(report(runner, "qwen3")), theirs)
    for view in ("op-summary", "communication-statistic", "signatures"):
        assert (
            report(runner, "qwen3", view)
            == invoke("report", capture, "--view", view, "--format", "csv").stdout
        )
    (session,) = json.loads(report(runner, "qwen3", "sessions", "json"))
    assert (session["state"], session["rank"], session["lost"], session["unmatched"]) == ("ended", 0, 0, 0)
    assert session["labels"].items() >= {"team": "nlp", "cann_version": "8.3.RC1"}.items()


def test_a_run_counts_once_when_collected_again_moved_or_in_another_format(runner, captures, tmp_path):
    (capture,) = (captures / "torch-both-formats").iterdir()
    runner.collect(capture, "--workload", "twice")
    first = report(runner, "twice")
    moved = shutil.copytree(capture, tmp_path / "elsewhere" / capture.name)
    alone = shutil.copy(next(capture.rglob("kernel_details.csv")), tmp_path)
    for path in (capture, moved, alone):
        runner.collect(path, "--workload", "twice")
    assert report(runner, "twice") == first
    assert sum(int(row["Count"]) for row in read_csv(first)) == 35


def test_a_bad_line_is_named_and_the_rest_is_stored(runner, tmp_path):
    origin = {"host": "bad-lines", "device": 0, "session": "s", "stream": 1, "task": 1}
    lines = [
        json.dumps({"kind": "task_info", **origin, "op_name": "n", "op_type": "Add", "task_type": "AI_CORE"}),
        json.dumps({"kind": "task", **origin, "start_ns": "soon", "end_ns": 5}),
        "{",
        json.dumps({"kind": "task", **origin, "start_ns": 1000, "end_ns": 3500}),
    ]
    (tmp_path / "run.jsonl").write_text("\n".join(lines))
    errors = runner.collect(tmp_path / "run.jsonl", "--workload", "bad-lines", status=1).stderr
    assert "run.jsonl, line 2: `start_ns` must be a whole number" in errors
    assert "run.jsonl, line 3: not JSON" in errors
    assert report(runner, "bad-lines").splitlines()[1:] == ["0,Add,AI_CORE,1,2.5,2.5,2.5,2.5,100"]


def test_other_tools_read_the_store_as_a_delta_table(runner, captures):
    runner.collect(captures / "torch-csv-level1", "--workload", "delta")
    ours = Store(str(runner.store)).scan("op").collect()
    theirs = pl.read_delta(str(runner.store)).filter(kind="op")
    assert theirs.select(ours.columns).sort(ours.columns).equals(ours.sort(ours.columns))


def test_metrics_and_the_results_topic_give_msprofs_numbers(through_kafka, captures):
    capture = captures / "msprof-csv-small"
    through_kafka.collect(capture, "--workload", "scraped")
    theirs = read_csv(next(capture.rglob("op_statistic*.csv")).read_text())

    def scraped():
        found = [s for w in through_kafka.workers for s in samples(w.get("/metrics")[1])]
        return [s for s in found if s.labels.get("workload") == "scraped"]

    found = wait_until(scraped, "the series")

    def value(name, row):
        labels = {"op_type": row["OP Type"], "task_type": row["Core Type"]}
        (only,) = [
            s.value for s in found if s.name == f"fleetprof_{name}" and labels.items() <= s.labels.items()
        ]
        return only

    for row in theirs:
        for scope in ("device", "workload"):
            assert value(f"{scope}_op_calls_total", row) == int(row["Count"])
            for name, column in (("seconds_total", "Total"), ("min_seconds", "Min"), ("max_seconds", "Max")):
                assert value(f"{scope}_op_{name}", row) * 1e6 == pytest.approx(
                    float(row[f"{column} Time(us)"]), abs=0.003
                )
    (total,) = [s.value for s in found if s.name == "fleetprof_device_task_seconds_total"]
    assert 100 * value("device_op_seconds_total", theirs[0]) / total == pytest.approx(
        float(theirs[0]["Ratio(%)"]), abs=0.001
    )

    def published():
        rows = [
            json.loads(line)
            for r in through_kafka.cluster.read_topic("results")
            for line in r.value.splitlines()
        ]
        return {row["id"]: row for row in rows if row["workload"] == "scraped" and row["kind"] == "op"}

    assert sum(row["count"] for row in wait_until(published, "results").values()) == sum(
        int(r["Count"]) for r in theirs
    )


def test_real_captures_give_the_same_memory_views_as_their_files(runner, captures):
    paths = [
        captures / "torch-db/level1",
        captures / "memscope-csv/example",
        captures / "torch-csv-2023/test_rank_1",
    ]
    runner.collect(*paths, "--workload", "memory")
    stored, files = Selection(Store(str(runner.store)), "memory"), MemoryStore()
    recordings = read_paths(paths, Overrides(workload="memory"), lambda _: None)
    ingest(recordings, files, LaneOptions(task_rows=True), pytest.fail)
    for name in ("memory", "memory-components", "memory-timeline", "memory-holders", "memory-ranges"):
        expected = build_view(name, Selection(files)).data
        assert expected.height
        assert build_view(name, stored).data.to_dicts() == expected.to_dicts()
