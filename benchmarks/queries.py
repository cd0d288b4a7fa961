"""Each web page's queries beside a bare Polars scan of the rows that they need.

python -m benchmarks.queries [--store FOLDER] [--devices 1000] [--hours 24] [--signatures 40]
"""

import argparse
import resource
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlencode

import polars as pl

from fleetprof.findings.finding import Finding
from fleetprof.records.results import DURATIONS, WINDOW_NS
from fleetprof.server.web.site import Site
from fleetprof.simulate.history import fill
from fleetprof.simulate.spec import FleetSpec
from fleetprof.store.store import Store

HOUR_NS = 60 * WINDOW_NS
# What a browser sends to one server at once.
CONNECTIONS = 6
SIGNATURE = ["op_type", "task_type", "op_name", "input_shapes", "input_dtypes"]
SUMS = ["source", *SIGNATURE, "count", "total_ns", "min_ns", "max_ns"]
SKETCHES = ["source", "window_ns", *SIGNATURE, *DURATIONS]
BUSY = ("busy", ["source", "window_ns", "busy_ns", "start_ns", "end_ns", "incomplete"])
COLLECTIVES = ("communication", ["window_ns", *SUMS])
MEMORY = ("memory", ["source", "window_ns", "component", "^.*_max_bytes$", "capacity_bytes", "incomplete"])


def pages(row):
    """Each page's filters, its requests, and the kinds and columns that it needs."""
    workload = {"workload": row["workload"]}
    op = workload | {"op_type": row["op_type"]}
    signature = op | {"shapes": row["input_shapes"], "dtypes": row["input_dtypes"]}
    durations, usage = "history distribution quantiles pmu", "ops ops?kind=communication activity devices"
    return {
        "fleet": ({}, "findings workloads", [BUSY]),
        "workload": (
            workload,
            f"findings heat-map memory-spread {usage}",
            [("op", SUMS), BUSY, COLLECTIVES, MEMORY],
        ),
        "op": (op, f"findings {durations} signatures heat-map", [("op", SKETCHES)]),
        "finding": (signature | {"id": "benchmark"}, f"finding {durations}", [("op", SKETCHES)]),
        "device": (
            {"host": row["host"], "device": row["device"]},
            f"findings device-memory memory memory-holders {usage}",
            [("op", SUMS), BUSY, COLLECTIVES, MEMORY],
        ),
        "diff": (workload, "diff", [("op", [*SKETCHES, "input_formats"]), ("communication", SKETCHES)]),
    }


def timed(work):
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - wall, time.process_time() - cpu


def bare_scan(store, filters, needs, since_ns):
    """Decodes the rows and drops them, which is the least that any query could do."""
    columns = {"shapes": "input_shapes", "dtypes": "input_dtypes"}
    equal = {columns.get(name, name): value for name, value in filters.items() if name != "id"}
    for kind, needed in needs:
        rows = store.scan(kind).filter(pl.col("window_ns") >= since_ns, **equal).select(needed)
        for _ in rows.collect_batches(maintain_order=False):
            pass


def load_page(site, name, filters, requests, since_ns, until_ns):
    times = {"from": since_ns, "to": until_ns}
    if name == "diff":
        middle = (since_ns + until_ns) // 2
        times |= {"before_from": since_ns, "before_to": middle, "from": middle}
    query = urlencode(filters | {key: ns // 10**6 for key, ns in times.items()})

    def ask(request):
        path, _, more = request.partition("?")
        site.respond({"PATH_INFO": f"/api/{path}", "QUERY_STRING": f"{query}&{more}"})

    ask("context")
    with ThreadPoolExecutor(CONNECTIONS) as browser:
        list(browser.map(ask, ["completeness", *requests.split()]))


def measure(location, ranges_hours, repeats):
    store = Store(location)
    until_ns = store.scan("busy").select(pl.max("window_ns")).collect().item() + WINDOW_NS
    row = store.scan("op").head(1000).collect().sort("total_ns").row(-1, named=True)
    finding = Finding("regression", row["workload"], until_ns - HOUR_NS // 2, until_ns, id="benchmark")
    site = Site(location, lambda: [finding])
    op_rows = store.scan("op").select(pl.len()).collect().item()
    first, _ = timed(lambda: site.respond({"PATH_INFO": "/api/context"}))
    print(f"{op_rows:,} op rows. The first request took {first:.2f} s.")
    print(
        "| Page | Range | Page (s) | Bare scan (s) | Ratio | Ratio of CPU time |\n|---|---|---|---|---|---|"
    )
    for hours in ranges_hours:
        for name, (filters, requests, needs) in pages(row).items():
            since_ns, ours, bare = until_ns - hours * HOUR_NS, [], []
            for repeat in range(repeats if hours == 1 else 1):
                # Another millisecond chooses the same windows, but the site cannot reuse its answers.
                page = (site, name, filters, requests, since_ns, until_ns - 2 * repeat * 10**6)
                scan = (store, filters, needs, since_ns)
                ours.append(timed(lambda page=page: load_page(*page)))
                bare.append(timed(lambda scan=scan: bare_scan(*scan)))
            (wall, cpu), (bare_wall, bare_cpu) = (map(min, zip(*each, strict=True)) for each in (ours, bare))
            figures = f"{wall:.2f} | {bare_wall:.2f} | {wall / bare_wall:.1f} | {cpu / bare_cpu:.1f}"
            print(f"| {name} | {hours} h | {figures} |", flush=True)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", help="Filled if it does not exist, and kept.")
    for name, default in {"devices": 1000, "hours": 24, "signatures": 40, "repeats": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        location = given.store or f"{folder}/store"
        if not Path(location).exists():
            end_ns = time.time_ns() // WINDOW_NS * WINDOW_NS
            spec = FleetSpec(given.devices, signatures=given.signatures, memory=True)
            fill(Store(location, create=True), spec, end_ns - given.hours * HOUR_NS, end_ns)
        measure(location, sorted({1, given.hours}), given.repeats)


if __name__ == "__main__":
    main()
