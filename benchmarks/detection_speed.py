"""CPU time of one pass over a window of a large fleet, reading the store included.

POLARS_MAX_THREADS=1 python -m benchmarks.detection_speed [--devices N] [--parts N]
"""

import argparse
import resource
import tempfile
import time

import polars as pl

from fleetprof.findings.detectors import Detectors
from fleetprof.records.results import WINDOW_NS
from fleetprof.simulate.history import history
from fleetprof.simulate.spec import FleetSpec
from fleetprof.store.store import Commit, Store
from tests.findings.fleets import T0, at

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=10_000)
    parser.add_argument("--windows", type=int, default=3)
    parser.add_argument("--parts", type=int, default=1, help="rows for each series, as before compaction")
    given = parser.parse_args()
    spec = FleetSpec(devices=given.devices, signatures=200)
    rows = next(history(spec, T0, at(1)))
    with tempfile.TemporaryDirectory() as folder:
        store = Store(folder, create=True)
        store.commit(Commit({"session": rows.pop("session")}))
        detectors = Detectors(store)
        for window in range(given.windows):
            moved = {
                kind: each.with_columns(pl.col("window_ns") + window * WINDOW_NS)
                for kind, each in rows.items()
            }
            for _ in range(given.parts):
                store.commit(Commit(moved))
            began = time.process_time()
            detectors.advance(at(window + 2))
            seconds, saved = time.process_time() - began, len(detectors.save().encode())
            print(
                f"{given.parts * rows['op'].height:,} rows: {seconds:.2f} CPU s, {saved / 1e6:.1f} MB saved"
            )
    print(f"peak memory, the simulator's included: {resource.getrusage(0).ru_maxrss / 1e6:.1f} GB")
