"""Fleets that resample real captures' durations, with the noise that repeated real runs show."""

import numpy as np
import polars as pl

from fleetprof.engine.limits import Limits
from fleetprof.findings.levels import MAJOR_SHARE
from fleetprof.records.results import SIGNATURE
from fleetprof.sources.reading import Overrides, read_paths
from fleetprof.store.memory import MemoryStore
from fleetprof.views.rules import KERNEL
from fleetprof.worker.ingest import ingest
from fleetprof.worker.lane import LaneOptions
from tests.findings.fleets import History, Job

# One workload in two runs of two ranks.
REPEATED = ("torch-csv-level1", "torch-db/level1")
# Thresholds were tuned on the first alone.
WORKLOADS = {
    "qwen3": ("torch-qwen3-training",),
    "alexnet": REPEATED,
    "advisor": ("kernel-details-only/compute_advice",),
}
SIGNATURES, CALLS, DEVICES = 40, 30, 8
# A window's worth of calls of the commonest signature, at most.
_MOST_CALLS = 90
_KEY = ["op_type", "input_shapes", "input_dtypes"]
_POOL = 2000


def _executions(captures, folders):
    parts = []
    for run, folder in enumerate(folders):
        store = MemoryStore()
        recordings = read_paths([captures / folder], Overrides(), lambda problem: None)
        ingest(recordings, store, LaneOptions(Limits.none(), task_rows=True), lambda problem: None)
        tasks = (
            store.scan("task").filter(KERNEL).with_columns(run=run, ns=pl.col("end_ns") - pl.col("start_ns"))
        )
        parts.append(tasks.collect())
    return (
        pl.concat(parts)
        .with_columns(share=pl.sum("ns").over(_KEY) / pl.sum("ns"))
        .sort(*_KEY, "run", "device", "start_ns")
    )


def run_noise(captures):
    """Each signature's standard deviation over the four sessions, and the part of it that ranks share."""
    medians = (
        _executions(captures, REPEATED)
        .group_by(*_KEY, "run", "device", maintain_order=True)
        .agg(pl.first("share"), level=pl.median("ns").log())
        .group_by(_KEY, maintain_order=True)
        .agg(pl.first("share"), "level")
        .filter(pl.col("level").list.len() == 4)
    )
    levels = np.array(medians["level"].to_list())
    shared = np.corrcoef((levels[:, 2:] - levels[:, :2]).T)[0, 1]
    return medians["share"].to_numpy() >= MAJOR_SHARE, levels.std(1, ddof=1), max(shared, 0.0)


class Workload:
    def __init__(self, captures, name):
        self._major, self._noise, self._shared = run_noise(captures)
        self._rows = (
            _executions(captures, WORKLOADS[name])
            .group_by(_KEY, maintain_order=True)
            .agg(pl.first("share", *(SIGNATURE.keys() - _KEY)), "ns")
            .sort("share", descending=True, maintain_order=True)
            .head(SIGNATURES)
        )

    def job(self, random):
        """Each signature takes the run noise of a real one, drawn from the major ones or from the others."""
        rows = self._rows
        samples = [np.array(each, float) for each in rows["ns"]]
        medians, counts = np.array([np.median(each) for each in samples]), np.array(list(map(len, samples)))
        pool = np.array([random.choice(each, _POOL) / np.median(each) for each in samples])
        # Few calls keep the run short and the statistics hard. Durations are scaled so that shares hold.
        calls = (CALLS * counts / np.median(counts)).clip(CALLS / 2, _MOST_CALLS).round()
        noise = np.array(
            [random.choice(self._noise[self._major == (s >= MAJOR_SHARE)]) for s in rows["share"]]
        )
        shares = np.sqrt([self._shared, 1 - self._shared])
        scaled = medians * (counts / calls) / np.median(counts / calls)
        return Job(rows.select(*SIGNATURE), scaled, calls, pool, *np.outer(shares, noise))

    def history(self, windows, seed, name):
        history = History(windows, DEVICES, self.job(np.random.default_rng([seed, 1])), seed, name)
        history.labels[0] = {"cann_version": "0"}
        _warm_up(history, 0)
        return history

    def ordinary_major(self, history):
        """One with at least 1% of device time, whose calls and runs are not in the noisiest quarter."""
        job = history.job
        spread = np.subtract(*np.log(np.quantile(job.pool, [0.75, 0.25], axis=1)))
        major = self._rows["share"].to_numpy() >= MAJOR_SHARE
        calm = [each <= np.quantile(each[major], 0.75) for each in (spread, job.run_noise)]
        return int(history.random.choice(np.flatnonzero(major & calm[0] & calm[1])))


def _warm_up(history, window):
    history.factor[window : window + 2] *= np.array([1.4, 1.1])[: len(history.factor) - window, None, None]


def restart(history, window, upgrade):
    history.restart(window, **({"cann_version": str(window)} if upgrade else {}))
    _warm_up(history, window)


def disturb(history):
    """A mix shift and a spike an hour, and a restart in two, of which a quarter are harmless upgrades."""
    random, (windows, devices, signatures) = history.random, history.factor.shape
    for window in np.flatnonzero(random.random(windows) < 1 / 60):
        history.calls[window:] = (
            history.job.calls * random.uniform(0.4, 1.6) * random.uniform(0.4, 1.6, signatures)
        )
    for window in np.flatnonzero(random.random(windows) < 1 / 60):
        hit = [
            slice(None) if random.random() < 0.5 else random.integers(size) for size in (devices, signatures)
        ]
        history.factor[window : window + random.integers(1, 4), hit[0], hit[1]] *= random.uniform(1.1, 2)
    for window in np.flatnonzero(random.random(windows) < 1 / 120):
        restart(history, window, upgrade=random.random() < 0.25)
