import polars as pl
import pytest
from click.testing import CliRunner

from fleetprof.cli.main import main
from fleetprof.simulate.fleet import Fault, Fleet, FleetSpec
from fleetprof.simulate.history import fill
from fleetprof.store.memory import MemoryStore
from fleetprof.worker.lane import LaneOptions
from fleetprof.worker.local import LocalRunner
from tests.findings.fleets import T0, at, found_in, stored

FAULTS = {
    "regression": Fault("slowdown", at=660, op="MatMulV3", version="9.0"),
    "straggler": Fault("slow-device", at=300, rank=1),
    "memory_leak": Fault("leak", rank=2),
    "fallback": Fault("fallback", at=480),
    "silent": Fault("silent", at=1020, rank=3),
    "slow host": Fault("slow-host", at=300, rank=4),
}
HARMLESS = (Fault("mix-shift", at=200), Fault("spike", at=540), Fault("restart", at=120))


def run_live(store, spec, start_ns, seconds):
    fleet, runner = Fleet(spec, start_ns, for_wire=False, origin_ns=T0), LocalRunner(store, LaneOptions())
    for _ in range(seconds // 30):
        runner.send(fleet.advance(30))
    runner.send(fleet.end())
    assert not runner.commit()


@pytest.mark.parametrize("filled", [0, 13, 23])
def test_each_fault_is_found_live_in_history_and_across_both(tmp_path, filled):
    spec = FleetSpec(
        devices=6, rate=300, signatures=30, memory=True, pmu=True, faults=(*FAULTS.values(), *HARMLESS)
    )
    store = stored(tmp_path)
    fill(store, spec, T0, at(filled))
    if filled < 23:
        run_live(store, spec, at(filled), (23 - filled) * 60)
    found = {
        (finding.kind, finding.device): finding for finding in found_in(store) if finding.state == "open"
    }
    assert found.keys() == {
        ("regression", None),
        ("fallback", None),
        ("straggler", 1),
        ("memory_leak", 2),
        ("silent", 3),
        ("straggler", 4),
    }
    regression = found["regression", None]
    assert (regression.op_type, regression.onset_ns) == ("MatMulV3", at(11))
    assert regression.evidence["labels_changed"] == {"cann_version": {"before": "8.3", "after": "9.0"}}
    assert "Cycles rose by" in regression.summary and "the clock is unchanged" in regression.summary
    assert found["straggler", 4].evidence["cause"] == "host"
    assert found["memory_leak", 2].evidence["bytes_a_second"] == pytest.approx(200 * 2**20 / 60, rel=0.1)


def test_history_matches_what_the_engine_makes_of_the_same_job():
    spec = FleetSpec(devices=2, signatures=30, rate=2000, faults=(Fault("mix-shift"),))
    stores = MemoryStore(), MemoryStore()
    fill(stores[0], spec, T0, at(4))
    run_live(stores[1], spec, T0, 240)
    filled, live = (
        store.scan("op")
        .group_by("op_type", "input_shapes", "input_dtypes")
        .agg(pl.sum("count", "total_ns"))
        .sort(pl.all())
        .collect()
        for store in stores
    )
    assert filled["input_dtypes"].equals(live["input_dtypes"])
    assert filled["count"].to_list() == pytest.approx(live["count"].to_list(), rel=0.15)
    means = [(rows["total_ns"] / rows["count"]).to_list() for rows in (filled, live)]
    assert means[0] == pytest.approx(means[1], rel=0.03)


@pytest.mark.parametrize("fault", ["flood", "leak:rank=8", "spike:at=soon", "spike:size=nan", "spike:when=1"])
def test_a_wrong_fault_is_a_wrong_call(tmp_path, fault):
    assert CliRunner().invoke(main, ["simulate", "--out", str(tmp_path), "--fault", fault]).exit_code == 2
