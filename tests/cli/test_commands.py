import json
import subprocess
import sys

import pytest

from fleetprof.cli.main import main
from tests.processes import FLEETPROF, Process, invoke, report, wait_until


@pytest.mark.parametrize(
    "call",
    [
        ["report"],
        ["report", "a", "--store", "b"],
        ["report", "a", "--view", "nothing"],
        ["report", "a", "--since", "yesterday"],
        ["collect", "a"],
        ["collect", "a", "--store", "s", "--label", "no-value"],
        ["collect", "a", "--brokers", "b:1", "--sasl-mechanism", "PLAIN"],
        ["worker", "--store", "s"],
        ["worker", "--store", "s", "--brokers", "b:1", "--listen", "here"],
        ["simulate"],
    ],
)
def test_a_wrong_call_exits_2(call):
    assert "Error" in invoke(*call, status=2).stderr


def test_every_option_has_help_and_its_variable():
    for command in main.commands.values():
        for option in (parameter for parameter in command.params if parameter.param_type_name == "option"):
            assert option.help
            assert option.envvar == "FLEETPROF_" + option.opts[0][2:].replace("-", "_").upper()


def test_help_does_not_load_the_heavy_libraries():
    heavy = {"polars", "pyarrow", "faust", "kafka", "numpy"}
    probe = f"import sys, fleetprof.cli.main; print({heavy} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True).stdout == "set()\n"


def test_a_simulation_gives_the_same_in_files_as_in_a_store_named_by_a_variable(tmp_path):
    fleet = ["simulate", "--devices", 2, "--seconds", 1.5, "--start", "2027-01-01T00:00:59", "--pmu"]
    env = {"FLEETPROF_STORE": str(tmp_path / "store"), "FLEETPROF_FORMAT": "json"}
    invoke(*fleet, "--out", tmp_path / "files", env=env)
    said = invoke(*fleet, env=env).stderr
    from_store = json.loads(report(env=env).stdout)
    assert from_store == json.loads(report(tmp_path / "files", env=env).stdout)
    assert f"Simulated {sum(row['count'] for row in from_store):,} tasks" in said
    assert "kept for 30 days" in invoke("store", env=env).stdout
    assert "kept for 90 days" in invoke("store", "--retention-days", 90, env=env).stdout


def test_the_demo_opens_on_three_findings_and_goes_on_with_top_ops_and_metrics(tmp_path):
    demo = Process([*FLEETPROF, "demo", "--listen", 0], tmp_path / "log")
    try:
        found = json.loads(demo.get("/api/findings")[1])["rows"]
        assert {row["kind"] for row in found if row["state"] == "open"} >= {
            "regression",
            "straggler",
            "memory_leak",
        }
        context = json.loads(demo.get("/api/context")[1])
        assert context["simulated"] and context["to"] - context["from"] == 3_600_000
        demo.wait_for_log(r"sim-train +MatMul")
        wait_until(lambda: demo.metric("fleetprof_workload_op_calls_total", workload="sim-decode"), "series")
        assert demo.get("/healthz")[0] == 200
    finally:
        assert demo.stop() == 0, demo.log
