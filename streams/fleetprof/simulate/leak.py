"""Adds a leak to a device's memory records."""

import numpy as np
import pyarrow as pa

from fleetprof.records.columns import Records
from fleetprof.simulate.program import Ints
from fleetprof.simulate.run import Run

# Far above all that the allocator hands out.
_FIRST_ADDRESS = 0x4000_0000_0000


class Leak:
    """With each flush one more block is taken, and it is never freed."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._leaked = {fault.rank: 0 for fault in run.spec.faults if fault.kind == "leak"}

    def add(self, records: Records, rank: int) -> None:
        if rank not in self._leaked:
            return
        events, samples = records.tables["memory_event"], records.tables["memory_sample"]
        leaked = self._bytes(rank, samples)
        records.tables["memory_sample"] = _with(
            samples,
            **{name: samples[name].to_numpy() + leaked for name in ("allocated_bytes", "reserved_bytes")},
        )
        before, last = self._leaked[rank], events[-1:]
        if len(last) and (total := int(self._bytes(rank, last)[0])) > before:
            block = _with(last, op=["malloc"], address=[_FIRST_ADDRESS + before], size=[total - before])
            records.tables["memory_event"] = pa.concat_batches([events, block])
            self._leaked[rank] = total

    def _bytes(self, rank: int, rows: pa.RecordBatch) -> Ints:
        return self._run.faults.leaked_bytes(rank, np.asarray(rows["time_ns"]), self._run.began_ns)


def _with(rows: pa.RecordBatch, **columns: object) -> pa.RecordBatch:
    return pa.record_batch([columns.get(name, rows[name]) for name in rows.schema.names], schema=rows.schema)
