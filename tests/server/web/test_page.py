import csv
import io

import pytest
from selenium.webdriver import ActionChains

from fleetprof.server.http import serving
from fleetprof.server.web.site import Site
from fleetprof.store.store import Store
from tests.browser import chromium
from tests.processes import fetch, invoke, wait_until


@pytest.fixture(scope="module")
def started():
    with chromium() as browser:
        yield browser


@pytest.fixture
def browser(started):
    yield started
    assert started.errors() == []


def heights(trace):
    return [y for y in trace["y"] if y is not None]


def test_from_the_first_page_to_the_kernel_and_its_shape_in_two_clicks(browser, fleet):
    finding = fleet.findings["regression"]
    assert "Simulated fleet" in browser.open(fleet.url()).text("#top")
    browser.click("[data-api=findings] a", "Regression")
    assert browser.text(".summary") == finding.summary
    assert "cann_version: 8.3 → 9.0" in browser.text(".rows")
    medians = heights(browser.traces("history")["median"])
    assert medians[-1] / medians[0] == pytest.approx(1 + finding.change, abs=0.04)
    assert browser.traces("distribution").keys() == {"before", "after"}
    browser.click("[data-api=history] header a", finding.op_type)
    assert browser.text("h1").startswith(f"{finding.op_type} at {finding.input_shapes.split(',')[0]}")
    assert len(browser.all("[data-api=signatures] tr.chosen")) == 1
    browser.driver.back()
    browser.settled().click(".actions a", "Compare")
    assert browser.text("[data-api=diff] tbody tr:first-child .tag") == "slower"


def test_a_straggler_stands_out_and_leads_to_its_device(browser, fleet):
    browser.open(fleet.url(page="finding", id=fleet.findings["straggler"].id))
    assert len(browser.all("[data-api=heat-map] tr:has(.overall .slower)")) == 1
    browser.click("[data-api=heat-map] tr:has(.overall .slower) a")
    assert browser.text("h1").startswith("Device 5 of b-001")
    assert "Straggler" in browser.text("[data-api=findings]")
    assert "not recorded" in browser.text("[data-api=device-memory]")


def test_a_leak_is_drawn_beside_its_peers(browser, fleet):
    traces = browser.open(fleet.url(page="finding", id=fleet.findings["memory_leak"].id)).traces(
        "memory-spread"
    )
    own, peers = heights(traces["affected"]), heights(traces["peers, median"])
    assert own[-1] - own[0] > 3 > 0.1 > abs(peers[-1] - peers[0])


def test_the_range_stays_in_the_address_and_in_the_csv(browser, fleet):
    start = fleet.ask("context")["first"]
    times = {"from": start, "to": start + 600_000}
    browser.open(fleet.url(page="workload", workload="train", **times))
    top = browser.text("[data-api=ops] tbody tr:first-child").splitlines()[0]
    download = fetch(browser.all("[data-api=ops] a[download]")[0].get_property("href"))[1]
    first = next(csv.DictReader(io.StringIO(download)))
    assert int(first["count"]) == fleet.rows("ops", workload="train", **times)[0]["count"]
    assert f"{int(first['count']):,}" in top
    browser.click("[data-api=ops] th button", "Op")
    names = [each.text for each in browser.all("[data-api=ops]")[0].find_elements("css selector", "td a")]
    assert names == sorted(names, key=str.lower)
    browser.click("[data-api=ops] td a")
    assert len(heights(browser.traces("history")["median"])) == 10
    browser.click("#top option", "All data")
    assert f"to={start + 3_000_000}" in browser.driver.current_url
    assert len(heights(browser.traces("history")["median"])) == 50


def test_dragging_over_a_plot_narrows_the_range(browser, fleet):
    browser.open(fleet.url(page="op", workload="train", op_type="MatMulV3"))
    plot = browser.all("[data-api=history] .nsewdrag")[0]
    ActionChains(browser.driver).drag_and_drop_by_offset(plot, plot.size["width"] // 5, 0).perform()
    wait_until(lambda: "from=" in browser.driver.current_url, "the new range")
    assert 9 <= len(heights(browser.settled().traces("history")["median"])) <= 12


def test_names_stay_text_on_every_page(browser, odd):
    browser.open(odd.url()).click("[data-api=workloads] td a")
    assert "Left out: 2 unmatched tasks" in browser.text(".completeness")
    for link in (
        "[data-api=ops] td a",
        "[data-api=signatures] td a",
        "[data-api=heat-map] td a",
        ".actions a",
    ):
        assert odd.name in browser.text("h1") and not browser.all("img, main b:not(.bar b)")
        if browser.all("[data-api=device-memory]"):
            assert f"{odd.name} allocated" in browser.text("[data-api=device-memory] .legendtext")
        browser.click(link)
    assert odd.name in browser.text("[data-api=diff]") and not browser.all("img")


def test_real_captures_open_on_their_numbers(browser, real):
    browser.open(real.url()).click("[data-api=workloads] td a", "qwen3").click(
        "[data-api=ops] td a", "MatMulV3"
    )
    assert browser.text("[data-api=quantiles] td").split()[0] == "280"
    assert "cube" in browser.text("[data-api=pmu] .tag")


def test_pages_with_nothing_to_show_say_why(browser, serve, tmp_path, odd):
    Store(str(tmp_path), create=True)
    empty = serve(tmp_path)
    assert "The store is empty" in browser.open(empty.url()).text()
    assert "Nothing is stored" in browser.open(empty.url(page="device", host="h", device=0)).text()
    assert "needs op_type" in browser.open(empty.url(page="op")).text()
    assert (
        "No data in this range" in browser.open(odd.url(page="workload", workload=odd.name, last="1h")).text()
    )
    assert browser.click(".empty a").all("[data-api=ops] td")
    assert "no such finding" in browser.open(empty.url(page="finding", id="gone")).text()
    assert ["404" in error for error in browser.errors()] == [True]


def test_a_link_outlives_the_login_and_the_token_stays_out_of_it(browser, fleet):
    with serving("127.0.0.1", range(1), [], site=Site(fleet.store, list), token="sésame") as address:
        link = f"{address}/?page=workload&workload=train"
        browser.open(link).all("input")[0].send_keys("sésame")
        browser.all("button")[0].click()
        wait_until(lambda: browser.all("[data-api=ops] td"), "the page after the login")
        assert browser.settled().driver.current_url == link
        assert ["401" in error for error in browser.errors()] == [True]


@pytest.mark.parametrize("command", [["report"], ["diff", "device=0", "device=1"]])
def test_an_html_file_stands_alone(browser, odd, tmp_path, command):
    page = tmp_path / "page.html"
    page.write_bytes(invoke(*command, "--store", odd.store, "--format", "html").stdout_bytes)
    table = browser.open(page.as_uri()).text("tbody")
    assert odd.name in table and "3 us" in table
    assert not browser.all("script, link, [src]")
