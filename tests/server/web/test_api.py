import csv
import io
import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from fleetprof.engine import duration_sums
from fleetprof.server.web import site
from fleetprof.server.web.exchange import RequestError
from fleetprof.store.maintenance import maintain
from fleetprof.store.store import Store
from tests.processes import invoke, report, wait_until


def reported(served, *options):
    return json.loads(report("--store", served.store, "--format", "json", *options).stdout)


def test_top_ops_add_up_what_the_report_says_of_each_device(fleet):
    expected = Counter()
    for row in reported(fleet, "--workload", "decode"):
        expected[row["op_type"]] += row["total_ns"]
    rows = fleet.rows("ops", workload="decode")
    assert [(row["op_type"], row["total_ns"]) for row in rows] == expected.most_common()
    assert sum(row["ratio_percent"] for row in rows) == pytest.approx(100)
    short = fleet.ask("ops", workload="decode", limit=2)
    assert (short["rows"], short["total_rows"]) == (rows[:2], len(rows))


def test_a_signatures_history_distribution_and_quantiles_agree_with_the_report(fleet, monkeypatch):
    monkeypatch.setattr(duration_sums, "_ROWS_A_BATCH", 7)
    expected = reported(fleet, "--view", "signatures", "--host", "a-000", "--device", 1)[0]
    signature = {
        "host": "a-000",
        "device": 1,
        "op_type": expected["op_type"],
        "shapes": expected["input_shapes"],
    }
    [found] = fleet.rows("quantiles", **signature)
    for name in ("count", "total_ns", "p50_ns", "p99_ns", "max_ns"):
        assert found[name] == expected[name]
    history, buckets = fleet.rows("history", **signature), fleet.rows("distribution", **signature)
    assert len(history) == 50
    assert sum(row["count"] for row in history) == sum(row["count"] for row in buckets) == expected["count"]
    assert buckets[0]["low_ns"] <= expected["min_ns"] <= buckets[0]["high_ns"]


def test_the_heat_map_has_the_straggler_first_and_only_since_its_onset(fleet):
    onset = fleet.findings["straggler"].onset_ns // 10**6
    first, second, *_ = fleet.rows("heat-map", workload="decode", from_=onset)
    assert (first["host"], first["device"]) == ("b-001", 5)
    assert first["change"] == pytest.approx(0.2, abs=0.03) and second["change"] < 0.03
    assert all(op["change"] > 0.1 for op in first["ops"])
    assert fleet.rows("heat-map", workload="decode", to=onset)[0]["change"] < 0.03
    header, worst, *_ = csv.reader(
        io.StringIO(fleet.get("heat-map", workload="decode", from_=onset, format="csv")[1])
    )
    assert float(worst[header.index(f"change of {first['ops'][0]['op_type']}")]) == first["ops"][0]["change"]


def test_what_was_not_measured_is_null_or_absent(fleet):
    assert fleet.rows("heat-map", host="a-000", device=0)[0]["change"] is None
    assert fleet.rows("memory-spread", workload="decode") == []


def test_two_versions_compare_as_on_the_command_line(fleet):
    versions = ("cann_version=8.3", "cann_version=9.0")
    rows = fleet.rows("diff", workload="train", before_label=versions[0], label=versions[1])
    expected = json.loads(invoke("diff", *versions, "--store", fleet.store, "--format", "json").stdout)
    assert rows[0] == pytest.approx(expected[0]) and rows[0]["verdict"] == "slower"
    assert Counter(row["verdict"] for row in rows) == Counter(row["verdict"] for row in expected)


def test_findings_follow_the_filters(fleet):
    def kinds(**filters):
        return {row["kind"] for row in fleet.rows("findings", **filters)}

    assert kinds() == {"regression", "straggler", "memory_leak"}
    assert kinds(workload="decode") == kinds(host="b-001", device=5) == {"straggler"}
    assert kinds(host="b-001", device=4) == kinds(op_type="Nothing") == set()


@pytest.mark.parametrize(
    ("name", "values", "status", "cause"),
    [
        ("ops", {"from_": "yesterday"}, 400, "`from` must be epoch milliseconds"),
        ("ops", {"from_": 9, "to": 9}, 400, "before `to`"),
        ("ops", {"to": 10**14}, 400, "`to` must be"),
        ("ops", {"device": "٣"}, 400, "`device` must be"),
        ("ops", {"last": "1y"}, 400, "`last` must be"),
        ("ops", {"limit": 10_001}, 400, "at most 10,000"),
        ("ops", {"kind": "task"}, 400, "op or communication"),
        ("ops", {"worklod": "x"}, 400, "no parameter `worklod`"),
        ("ops", {"host": b"\xff"}, 400, "UTF-8"),
        ("history", {}, 400, "give `op_type`"),
        ("diff", {"before_from": 1}, 400, "both"),
        ("diff", {"before_from": 1, "before_to": 2}, 400, "BEFORE"),
        ("finding", {"id": "gone"}, 404, "no such finding"),
        ("nothing", {}, 404, "heat-map"),
    ],
)
def test_a_bad_request_is_told_its_cause(fleet, name, values, status, cause):
    answer = fleet.get(name, **values)
    assert answer[0] == status and cause in json.loads(answer[1])["error"]


def test_every_table_answers_in_both_formats_even_when_the_store_is_empty(serve, tmp_path, odd):
    Store(str(tmp_path), create=True)
    for served in (serve(tmp_path), odd):
        for name in site.TABLES.keys() - {"diff"}:
            values = {"op_type": odd.name, "host": odd.name, "device": 0}
            lines = list(csv.reader(io.StringIO(served.get(name, format="csv", **values)[1])))
            assert len(lines) == 1 + len(served.rows(name, **values)), name
            assert not any(cell.startswith("=") for line in lines for cell in line), name


def test_old_captures_open_on_their_own_time_with_what_is_missing(odd):
    context = odd.ask("context")
    assert (context["from"], context["to"], context["simulated"]) == (
        1_600_000_020_000,
        1_600_000_140_000,
        False,
    )
    assert [row["count"] for row in odd.rows("signatures", label="session=s", op_type=odd.name)] == [4]
    assert odd.ask("completeness")["notes"] == ["Left out: 2 unmatched tasks (it has no task info)."]
    assert odd.rows("ops", last="1h") == []


def test_captures_that_name_no_host_are_told_apart(real):
    devices = [{"host": row["host"], "device": row["device"]} for row in real.rows("devices")]
    assert len(devices) > len({each["device"] for each in devices})
    calls = [sum(row["count"] for row in real.rows("ops", **each)) for each in devices]
    assert all(calls) and sum(calls) == sum(row["count"] for row in real.rows("ops"))


def test_new_rows_appear_and_an_hour_that_was_rolled_up_is_found_from_its_middle(serve, tmp_path):
    served = serve(tmp_path)
    assert served.get("ops")[0] == 503
    invoke("simulate", "--store", tmp_path, "--devices", 1, "--seconds", 0.5, "--start", "2025-01-01T00:01")
    middle = {"from_": 1_735_689_600_000 + 1_800_000, "to": 1_735_689_600_000 + 1_860_000}
    calls = served.rows("ops")[0]["count"]
    assert served.rows("ops", **middle) == []
    table = Store(str(tmp_path)).table
    table.change_setting("retentionDays", 36_500)
    maintain(table, day="2099-01-01")
    assert wait_until(lambda: served.rows("ops", **middle), "the roll-up")[0]["count"] == calls


def test_queries_past_the_limit_are_turned_away(fleet, monkeypatch):
    monkeypatch.setattr(site, "_RUNNING", 1)
    monkeypatch.setattr(site, "_WAITING", 0)
    entered, leave = threading.Event(), threading.Event()

    def findings():
        entered.set()
        leave.wait(90)
        return []

    busy, request = site.Site(fleet.store, findings), {"PATH_INFO": "/api/findings"}
    with ThreadPoolExecutor() as pool:
        first = pool.submit(busy.respond, request)
        entered.wait(90)
        with pytest.raises(RequestError, match="too many"):
            try:
                busy.respond(request)
            finally:
                leave.set()
    assert first.result().status == busy.respond(request).status == 200
