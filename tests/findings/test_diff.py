from itertools import permutations

import orjson
import pytest
from click.testing import CliRunner

from fleetprof.cli.main import main
from fleetprof.findings.comparison import compare
from fleetprof.findings.labelled import Labelled
from fleetprof.views.view import Selection
from tests.findings.fleets import History, stored
from tests.making import as_lines, info, task


def run(*arguments, **environment):
    return CliRunner().invoke(main, ["diff", *map(str, arguments)], env=environment)


def verdicts(result):
    return {(row["op_type"], row["input_shapes"]): row for row in orjson.loads(result.stdout)}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    history = History(windows=10)
    history.labels[0] = {"version": "1"}
    history.restart(5, version="2")
    history.factor[5:, :, 2] *= 1.2
    history.factor[5:, :, 5] *= 0.8
    history.calls[5:, :, 8] *= 3
    history.calls[5:, :, 0] = history.calls[:5, :, 3] = 0
    history.factor[5:, 1] *= 1.3
    folder = tmp_path_factory.mktemp("store")
    stored(folder, history.results())
    return folder


@pytest.mark.parametrize(
    "sides", [("version=1", "version=2,host=node-0"), ("..2023-11-14T22:19", "2023-11-14T22:19..")]
)
def test_slower_a_call_is_told_from_called_more_new_and_gone(store, sides):
    rows = verdicts(run("--store", store, *sides, "--format", "json"))
    assert next(iter(rows)) == ("Op0", "256,64")
    assert {key: row["verdict"] for key, row in rows.items() if row["verdict"] != "unchanged"} == {
        ("Op0", "256,64"): "slower",
        ("Op1", "256,64"): "faster",
        ("Op0", "64,64"): "gone",
        ("Op1", "64,64"): "new",
    }
    assert rows["Op0", "256,64"]["change"] == pytest.approx(0.2, abs=0.03)
    called_more = rows["Op2", "256,64"]
    assert called_more["calls_change"] == 2 and called_more["calls_ns"] == pytest.approx(
        2 * called_more["total_ns_before"]
    )


def test_a_ci_job_fails_above_the_loss(store):
    arguments = ("--store", store, "version=1", "version=2")
    assert run(*arguments).exit_code == run(*arguments, "--fail-above", 5).exit_code == 0
    failed = run(*arguments, FLEETPROF_FAIL_ABOVE="1")
    assert failed.exit_code == 1 and "slower" in failed.stdout and "1% is allowed" in failed.stderr


def test_wrong_and_empty_selections_are_refused(store):
    assert [run("--store", store, "version=1", text).exit_code for text in ("soon", "x..", "device=a")] == [
        2
    ] * 3
    empty = run("--store", store, "version=1", "version=3", "--fail-above", 1)
    assert empty.exit_code == 1 and "no kernels" in empty.stderr


def test_few_calls_collectives_and_formulas(tmp_path):
    for name, factor in {"before": 1, "after": 1.12}.items():
        records = [
            info(1, "=Many", input_shapes="8"),
            info(2, "Once", input_shapes="8"),
            task(2, 0, int(2e5 * factor)),
        ]
        for n in range(1, 60):
            records.append(task(1, n * 10**6, int((1e5 + 50 * n) * factor)))
            times = {
                key: value for key, value in task(0, n * 10**6, int(1e5 * factor**6)).items() if "_ns" in key
            }
            records.append(
                {"kind": "communication", "op_name": "hcom_1", "op_type": "hcom_allReduce_", **times}
            )
        (tmp_path / f"{name}.jsonl").write_bytes(as_lines(records))
    paths = tmp_path / "before.jsonl", tmp_path / "after.jsonl"
    found = {key[0]: row["verdict"] for key, row in verdicts(run(*paths, "--format", "json")).items()}
    assert found == {"=Many": "slower", "Once": "inconclusive", "hcom_allReduce_": "inconclusive"}
    assert run(*paths, "--format", "csv").stdout.splitlines()[1].startswith("'=Many,8,N/A,slower,")


def test_repeated_real_runs_show_no_slowdown(captures, tmp_path):
    runs = ["torch-csv-level0", "torch-csv-level1", "torch-db/level0", "torch-db/level1"]
    matmuls = sorted(str(path) for path in (captures / "raw-910b-matmul-twice").iterdir())
    for number, path in enumerate(runs + matmuls):
        arguments = ["collect", str(captures / path), "--store", str(tmp_path), "--label", f"run={number}"]
        assert CliRunner().invoke(main, arguments).exit_code == 0
    sides = [Selection(Labelled(stored(tmp_path), {"run": str(number)})) for number in range(6)]
    for before, after in [*permutations(sides[:4], 2), *permutations(sides[4:], 2)]:
        rows = compare(before, after).data
        assert rows["change"].count() > rows.height / 2
        assert rows.filter(verdict="slower").is_empty()


@pytest.mark.parametrize("calls, verdict", [([10, 10, 10], "slower"), ([5, 10, 25], "inconclusive")])
def test_without_shapes_the_same_calls_are_paired(tmp_path, calls, verdict):
    sides = {"before": ([10, 10, 10], 1), "after": (calls, 1.2 if verdict == "slower" else 1)}
    for name, (counts, factor) in sides.items():
        sizes = [10**size for size, count in zip((4, 5, 6), counts, strict=True) for _ in range(count)]
        tasks = [task(1, n * 10**7, int(size * factor * (1 + n % 5 / 100))) for n, size in enumerate(sizes)]
        (tmp_path / f"{name}.jsonl").write_bytes(as_lines([info(1), *tasks]))
    rows = verdicts(run(tmp_path / "before.jsonl", tmp_path / "after.jsonl", "--format", "json"))
    assert rows["Add", None]["verdict"] == verdict
