"""A fleet's past, written straight as result rows: thousands of times faster than through the engine."""

from collections.abc import Callable, Iterator

import numpy as np
import orjson
import polars as pl

from fleetprof.engine.descriptions import Descriptions
from fleetprof.records.columns import Records, with_defaults
from fleetprof.records.kinds import TASK_INFO
from fleetprof.records.results import ORIGIN, WINDOW_NS, Results, conform
from fleetprof.simulate.faults import Faults
from fleetprof.simulate.history_pmu import pmu_rows
from fleetprof.simulate.memory import Memory
from fleetprof.simulate.program import Floats, Ints, Program
from fleetprof.simulate.run import Run
from fleetprof.simulate.sketches import duration_rows, quantile_grid
from fleetprof.simulate.spec import FleetSpec
from fleetprof.simulate.timeline import Spans
from fleetprof.store.memory import MemoryStore
from fleetprof.store.store import Commit, Store

_READING = "simulated-history/1"
_ROWS_A_COMMIT = 400_000
_DRAWS_A_KERNEL = 1000
# Shares of the time that a healthy device spends in collectives, and in them with no kernel running.
_COLLECTIVE_SHARE, _EXPOSED_SHARE = 0.05, 0.01


def fill(
    store: Store | MemoryStore,
    spec: FleetSpec,
    start_ns: int,
    end_ns: int,
    on_progress: Callable[[float, float], None] = lambda done, total: None,
) -> None:
    """Writes what the job did between these times. `Fleet(spec, end_ns, origin_ns=start_ns)` goes on."""
    for results in history(spec, start_ns, end_ns):
        if "busy" in results:
            on_progress(results["busy"]["end_ns"][-1] - start_ns, end_ns - start_ns)
        store.commit(Commit(results))


def history(spec: FleetSpec, start_ns: int, end_ns: int) -> Iterator[Results]:
    faults = Faults(spec, Program(spec), start_ns)
    while start_ns < end_ns:
        run = Run(spec, faults, start_ns)
        rows, stop_ns = _RunRows(run), min(run.end_ns, end_ns)
        edges = np.arange(start_ns - start_ns % WINDOW_NS, stop_ns + WINDOW_NS, WINDOW_NS)
        edges = edges.clip(start_ns, stop_ns)
        windows = max(1, _ROWS_A_COMMIT // (spec.devices * len(run.program.kernels)))
        for first in range(0, len(edges) - 1, windows):
            results = rows.between(edges[first : first + windows + 1])
            if first == 0:
                results["session"] = rows.sessions(stop_ns)
            yield {kind: conform(kind, each) for kind, each in results.items() if each.height}
        start_ns = stop_ns


class _RunRows:
    """Arrays have an axis each for windows, devices and signatures."""

    def __init__(self, run: Run) -> None:
        self._run = run
        program = run.program
        self._origins = pl.DataFrame(
            [(s.id, s.host, s.device, s.session, run.sessions[0].workload) for s in run.sources],
            ORIGIN,
            orient="row",
        )
        described, kernels = (
            Descriptions(),
            pl.DataFrame([kernel.description() for kernel in program.kernels]),
        )
        numbers = described.numbers(
            with_defaults(kernels, TASK_INFO.shared_fields).select(described.rows.columns)
        )
        self._signatures = described.signatures[described.signature[numbers]]
        self._grid = quantile_grid(run.noise.factors(np.arange(len(program.kernels)), _DRAWS_A_KERNEL))
        names, self._segment_collective = np.unique(
            [f"hcom_{segment.collective}_" for segment in program.segments], return_inverse=True
        )
        self._collectives = pl.DataFrame({"op_type": names}).with_columns(task_type=pl.lit("COMMUNICATION"))
        self._wait_grid = quantile_grid(run.random.exponential(1, (_DRAWS_A_KERNEL, len(names))))

    def sessions(self, stop_ns: int) -> pl.DataFrame:
        run = self._run
        hung = run.faults.silent(stop_ns) & (stop_ns < run.end_ns)
        return self._origins.with_columns(
            chip=pl.lit(run.sessions[0].chip),
            labels=pl.lit(orjson.dumps(run.sessions[0].labels).decode()),
            reading=pl.lit(_READING),
            state=pl.Series(np.where(hung, "silent", "ended")),
            rank=pl.int_range(pl.len()),
            changed_ns=stop_ns,
        )

    def between(self, edges_ns: Ints) -> Results:
        """A fault counts for the whole of a window if it is there in the middle."""
        run, program, faults = self._run, self._run.program, self._run.faults
        starts, spans = edges_ns[:-1], np.diff(edges_ns)
        middles, kernels = starts + spans // 2, np.arange(len(program.kernels))
        heard = ~np.array([faults.silent(time) for time in middles.tolist()])
        slowness = faults.slowness(np.tile(kernels, len(starts)), np.repeat(middles, len(kernels)))
        level = run.noise.medians() * slowness.reshape(-1, len(starts), len(kernels)).swapaxes(0, 1)

        # How often each step runs, were no device late. The slowest device of a host then sets the pace.
        repeats = np.array([faults.step_repeats(time) for time in middles.tolist()])
        steps = repeats * (spans / (repeats[:, program.segment_step] @ program.segment_ns))[:, None]
        calls = np.array([np.bincount(program.slot_kernel, each[program.slot_step]) for each in steps])
        needed = (calls[:, None] * (level + program.gap_ns)).sum(2) + faults.starvation(middles).T * spans[
            :, None
        ]
        hosts = np.arange(run.spec.devices) // run.spec.devices_per_host
        slowest = np.maximum.reduceat(needed, np.flatnonzero(np.diff(hosts, prepend=-1)), axis=1)[:, hosts]
        pace = np.minimum(1, (1 - _EXPOSED_SHARE) * spans[:, None] / slowest)
        counts = self._rounded(calls[:, None] * (pace * heard)[..., None])
        waiting = (slowest - needed) * pace

        kinds = self._segment_collective
        collectives = np.array([np.bincount(kinds, each[program.segment_step]) for each in steps])
        joins = self._rounded(collectives[:, None] * (pace * heard)[..., None])
        wait = (waiting + _COLLECTIVE_SHARE * spans[:, None]) / np.maximum(joins.sum(2), 1)
        busy = (counts * level).sum(2) + waiting + _EXPOSED_SHARE * spans[:, None]

        places = self._origins[np.tile(np.arange(run.spec.devices), len(starts))].with_columns(
            window_ns=np.repeat(starts - starts % WINDOW_NS, run.spec.devices),
            window_seconds=WINDOW_NS // 10**9,
            start_ns=np.repeat(starts, run.spec.devices),
            end_ns=np.repeat(edges_ns[1:], run.spec.devices),
        )
        results = {
            "op": duration_rows(places, self._signatures, counts, level, self._grid, run.random),
            "communication": duration_rows(
                places, self._collectives, joins, wait[..., None], self._wait_grid, run.random
            ),
            "busy": places.with_columns(busy_ns=np.minimum(busy, spans[:, None]).ravel(), incomplete=False),
        }
        if run.spec.pmu:
            results["pmu"] = pmu_rows(run, starts, level, results["op"])
        if run.spec.memory:
            results["memory"] = self._memory(places, edges_ns)
        return results | {
            kind: results[kind].filter(heard.ravel()) for kind in {"busy", "memory"} & {*results}
        }

    def _rounded(self, counts: Floats) -> Ints:
        luck = self._run.random.random((len(counts), 1, counts.shape[2]))
        return (counts + luck).astype(np.int64)

    def _memory(self, places: pl.DataFrame, edges_ns: Ints) -> pl.DataFrame:
        run, records = self._run, Records()
        slots = np.tile(np.arange(len(run.program.slot_kernel)), 1 + run.program.rate // 100)
        Memory(run.program).add(records, Spans(0, slots, slots, slots))
        samples = pl.DataFrame(records.tables["memory_sample"])
        leaked = np.array(
            [run.faults.leaked_bytes(r, edges_ns, run.began_ns) for r in range(run.spec.devices)]
        )
        before, after = leaked[:, :-1].T.ravel(), leaked[:, 1:].T.ravel()
        usage = {
            f"{what}_{which}_bytes": extra + int(how(samples[f"{what}_bytes"].to_numpy()))
            for what in ("allocated", "reserved")
            for which, how, extra in (
                ("min", np.min, before),
                ("max", np.max, after),
                ("last", np.median, after),
            )
        }
        return places.with_columns(**usage).join(
            samples[:1].select("component", "capacity_bytes"), how="cross"
        )
