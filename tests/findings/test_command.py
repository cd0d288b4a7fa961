"""From the command line, on JSON lines with the contract's fields alone, and on the simulator's faults."""

import numpy as np
import orjson
from click.testing import CliRunner

from fleetprof.cli.main import main
from fleetprof.records.session import Source
from tests.making import as_lines, info, task


def run(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def listed(store, *filters):
    return orjson.loads(run("findings", "--store", store, "--format", "json", *filters).stdout)


def test_json_lines_in_and_findings_out(tmp_path):
    random, store = np.random.default_rng(0), tmp_path / "store"
    for device in range(4):
        records = [
            {"kind": "session", "workload": "job\x1b[2J"},
            *(info(n, f"Op{n}", input_shapes="8") for n in range(4)),
        ]
        for window, call, op in np.ndindex(17, 20, 4):
            factor = (1.15 if window >= 12 and op == 1 else 1) * (1.12 if device == 2 else 1)
            duration = int(1e5 * factor * random.lognormal(0, 0.04))
            records.append(task(op, window * 60 * 10**9 + (call * 4 + op) * 10**6, duration))
        for window in range(17 * (device == 3)):
            time_ns = task(0, window * 60 * 10**9)["start_ns"]
            records.append(
                {
                    "kind": "memory_event",
                    "time_ns": time_ns,
                    "op": "malloc",
                    "address": (window + 1) << 24,
                    "size": 1 << 24,
                }
            )
        (tmp_path / f"{device}.jsonl").write_bytes(as_lines(records, Source("node", device, "s")))
    run("collect", *tmp_path.glob("*.jsonl"), "--store", store)
    found = listed(store)
    assert [(each["kind"], each["op_type"], each["device"]) for each in found] == [
        ("straggler", None, 2),
        ("regression", "Op1", None),
        ("memory_leak", None, 3),
    ]
    table = run("findings", "--store", store).stdout
    assert "Op1 at 8 is 15% slower in job?[2J" in table and "\x1b" not in table

    run("findings", "--store", store, "--accept", "nothing", status=1)
    run("findings", "--store", store, "--accept", found[1]["id"])
    assert [each["kind"] for each in listed(store, "--state", "accepted")] == ["regression"]
    assert len(listed(store, "--kind", "straggler", "--host", "node")) == 1
    assert listed(store, "--workload", "other") == listed(store, "--until", "2020-01-01") == []
