"""Made-up histories whose every window, device and signature can be bent, as the engine stores them."""

from dataclasses import dataclass

import numpy as np
import orjson
import polars as pl

from fleetprof.engine.durations import Durations
from fleetprof.findings.detectors import Detectors
from fleetprof.records.results import ORIGIN, SIGNATURE, WINDOW_NS, conform
from fleetprof.records.session import Source
from fleetprof.store.store import Commit, Store

T0 = 1_700_000_040 * 10**9


@dataclass
class Job:
    """Arrays have a row a signature."""

    signatures: pl.DataFrame
    median_ns: np.ndarray
    calls: np.ndarray
    # Single calls as multiples of the median, to draw from.
    pool: np.ndarray
    # How far a level moves at a restart: on all devices alike, and on each alone.
    run_noise: np.ndarray
    device_noise: np.ndarray


def small_job(signatures=12, calls=30):
    """Three shapes an op type. All have heavy tails, and the last has two modes."""
    random = np.random.default_rng(0)
    names = pl.DataFrame(
        [(f"Op{n // 3}", "AI_CORE", None, f"{64 << n % 3},64", "BF16", "ND") for n in range(signatures)],
        SIGNATURE,
        orient="row",
    )
    pool = random.lognormal(0, 0.04, (signatures, 500))
    pool[:, :15] *= 2 + random.pareto(2, (signatures, 15))
    pool[-1, 300:] *= 1.4
    noise = np.full(signatures, 0.007)
    return Job(
        names, 1e5 * 2.0 ** (np.arange(signatures) % 3), np.full(signatures, calls), pool, noise, noise
    )


class History:
    """Arrays have an axis each for windows, devices and, where it applies, signatures."""

    def __init__(self, windows=26, devices=8, job=None, seed=0, workload="job"):
        self.job, self.workload = job or small_job(), workload
        self.random = np.random.default_rng(seed)
        self.factor = np.ones((windows, devices, len(self.job.calls)))
        self.calls = self.factor * self.job.calls
        self.on_cpu = np.zeros(self.factor.shape, bool)
        self.busy = np.full((windows, devices), 0.8)
        # Which process runs, and which of its profiling sessions.
        self.run, self.session = np.zeros((2, windows, devices), int)
        self.labels = {}
        self.skew_windows = np.zeros(devices, int)
        self.devices_per_host, self.start_ns, self.state = 8, T0, "ended"

    def restart(self, window, devices=slice(None), **labels):
        run = self.run.max() + 1
        self.labels[run] = self.labels.get(self.run[window].max(), {}) | labels
        self.run[window:, devices] = run

    def sample(self):
        """Makes every window a session of its own."""
        self.session[:] = np.arange(len(self.session))[:, None]

    def results(self):
        job, random = self.job, self.random
        _, devices, signatures = self.factor.shape
        runs = self.run.max() + 1
        luck = random.standard_normal((runs, 1, signatures)) * job.run_noise
        luck = luck + random.standard_normal((runs, devices, signatures)) * job.device_noise
        level = job.median_ns * self.factor * np.exp(luck[self.run, np.arange(devices)])
        cell = np.repeat(np.arange(level.size), np.rint(self.calls).astype(int).ravel())
        place, signature = np.divmod(cell, signatures)
        durations = (
            level.ravel()[cell] * job.pool[signature, random.integers(job.pool.shape[1], size=len(cell))]
        )

        places = self._places()
        starts, sums = places["window_ns"].to_numpy()[place], Durations()
        signature += signatures * self.on_cpu.ravel()[cell]
        sums.add(place.astype("i4"), signature.astype("i4"), starts, starts + durations.astype("i8"))
        ops = sums.drain(pl.concat([job.signatures, job.signatures.with_columns(task_type=pl.lit("AI_CPU"))]))
        ops = ops.hstack(places.drop("window_ns")[ops["slot"]])
        places = places.filter(self.calls.sum(2).ravel() > 0)
        rows = {"op": ops, "busy": places, "session": places.unique("source", maintain_order=True)}
        return {kind: conform(kind, each) for kind, each in rows.items()}

    def _places(self):
        window, device = np.indices(self.run.shape).reshape(2, -1)
        keys, inverse = np.unique(
            [device, self.run.ravel(), self.session.ravel()], axis=1, return_inverse=True
        )
        rows = []
        for rank, run, session in keys.T.tolist():
            host, number = divmod(rank, self.devices_per_host)
            source = Source(f"node-{host}", number, f"{self.workload}-{run}-{session}")
            labels = orjson.dumps(self.labels.get(run, {})).decode()
            rows.append((source.id, source.host, number, source.session, self.workload, labels))
        start = self.start_ns + (window + self.skew_windows[device]) * WINDOW_NS
        return pl.DataFrame(rows, {**ORIGIN, "labels": pl.String}, orient="row")[
            inverse.ravel()
        ].with_columns(
            window_ns=start,
            window_seconds=60,
            start_ns=start,
            end_ns=start + WINDOW_NS,
            busy_ns=self.busy.ravel() * WINDOW_NS,
            incomplete=False,
            state=pl.lit(self.state),
            changed_ns=1,
        )


def stored(folder, *results):
    store = Store(str(folder), create=True)
    for each in results:
        store.commit(Commit(each))
    return store


def found_in(store):
    detectors = Detectors(store)
    detectors.advance(None)
    return detectors.findings()


def at(window):
    return T0 + window * WINDOW_NS
