from fleetprof.server.pmu_series import PmuSeries
from tests.pmu.measuring import PIPES, measured


def scrape(series):
    return {
        (sample.name.split("_")[-2], sample.labels.get("op_type"), sample.labels.get("metric")): sample.value
        for family in series.collect()
        for sample in family.samples
    }


def commit(series, *calls, now=0, budget=10_000):
    series.note_commit({"pmu": measured(*calls).rows("pmu")}, now, budget)


def test_a_sum_over_its_weight_is_the_metric():
    series = PmuSeries()
    commit(series, {"aiv_total_cycles": 9000, "aiv_vec_ratio": 0.9})
    commit(series, {"aiv_total_cycles": 1000, "aiv_vec_ratio": 0.1}, {"aiv_total_cycles": 500})
    found = scrape(series)
    assert found["sum", "Add", "aiv_vec_ratio"] / found["weight", "Add", "aiv_vec_ratio"] == 0.82
    assert ("weight", "Add", "aiv_mte2_ratio") not in found
    series.note_commit({}, 10_000, 10_000)
    assert scrape(series) == {("tasks", None, None): 3}


def test_cheap_ops_share_other_inside_the_budget():
    series = PmuSeries()
    calls = [
        {"aiv_total_cycles": 100, **PIPES, "duration": 1000 + n, "about": {"op_type": f"op{n}"}}
        for n in range(50)
    ]
    for _ in range(2):
        commit(series, *calls, budget=61)
    found = scrape(series)
    cycles = {
        op: n for (kind, op, metric), n in found.items() if (kind, metric) == ("sum", "aiv_total_cycles")
    }
    assert len(found) <= 61
    assert ({"op49", "other"} <= cycles.keys(), sum(cycles.values())) == (True, 10_000)
