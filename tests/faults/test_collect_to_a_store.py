import signal
import subprocess

import pytest

from tests.faults import crashing
from tests.processes import FLEETPROF, environment, run_cli


@pytest.mark.parametrize(
    ("point", "turn"), [("after_a_file", 2), ("before_the_commit", 1), ("after_the_commit", 1)]
)
def test_after_a_kill_the_same_command_stores_each_run_once(captures, tmp_path, point, turn):
    arguments = ["collect", captures / "torch-csv-level1", "--store", tmp_path]
    killed = subprocess.run(list(map(str, [*crashing.command(point, turn), *arguments])), env=environment())
    assert killed.returncode == -signal.SIGKILL
    run_cli(*arguments)
    expected = run_cli("report", captures / "torch-csv-level1", "--format", "csv").stdout
    assert run_cli("report", "--store", tmp_path, "--format", "csv").stdout == expected


def test_commands_that_race_with_the_same_captures_store_each_run_once(captures, tmp_path):
    command = [*FLEETPROF, "collect", captures / "torch-db", "--store", tmp_path]
    racers = [subprocess.Popen(command, env=environment()) for _ in range(3)]
    assert [racer.wait(120) for racer in racers] == [0, 0, 0]
    expected = run_cli("report", captures / "torch-db", "--format", "csv").stdout
    assert run_cli("report", "--store", tmp_path, "--format", "csv").stdout == expected
