"""Task keys, task infos, tasks and communication ops, for eager launches and for graph replay."""

from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from fleetprof.records.columns import Records, to_batch, with_defaults
from fleetprof.records.kinds import COMMUNICATION, KEY_COLUMNS, NO_ID, TASK, TASK_INFO, Kind
from fleetprof.simulate.program import Ints, Program
from fleetprof.simulate.run import TASK_IDS, Run
from fleetprof.simulate.spec import FleetSpec
from fleetprof.simulate.timeline import Queue, Spans

_EAGER_STREAM, _FIRST_GRAPH_STREAM = 2, 16
_GROUP = "586"


def table(kind: Kind, **columns: Any) -> pa.RecordBatch:
    """Straight to Arrow, since `Records.of` costs more than all else in a small frame."""
    return pa.RecordBatch.from_arrays([columns[name] for name in kind.schema.names], schema=kind.schema)


class Launches:
    """A record's `order` is the place of its task among those given."""

    def __init__(self, run: Run, spec: FleetSpec) -> None:
        program = run.program
        self._program = program
        self._graph = spec.mode == "graph"
        self._reusable = self._graph or not spec.mark_single_use
        self._first_task_id = run.first_task_ids
        mixed = np.array([kernel.task_type == "MIX_AIC" for kernel in program.kernels])
        self._slot_context = np.where(mixed[program.slot_kernel], 0, NO_ID).astype("u4")
        step_first = np.searchsorted(program.slot_step, program.slot_step)
        self._slot_task_id = np.arange(len(step_first)) - step_first

        # Each step is a graph of its own.
        slot_model = program.slot_step if self._graph else np.full_like(program.slot_step, NO_ID)
        pairs, numbers = np.unique([program.slot_kernel, slot_model], axis=1, return_inverse=True)
        self._slot_description = numbers.ravel().astype("u4")
        descriptions = pl.DataFrame([kernel.description() for kernel in program.kernels])[pairs[0]]
        descriptions = descriptions.with_columns(
            model_id=pairs[1], op_state=pl.lit("static" if self._graph else "dynamic")
        )
        self._descriptions = to_batch(
            with_defaults(descriptions, TASK_INFO.shared_fields), TASK_INFO.shared_schema
        )

    def records(self, device: int, tasks: Spans) -> Records:
        """The tasks, and a task info for each key that runs for the first time."""
        slots = tasks.places
        columns = {
            **dict(zip(KEY_COLUMNS, self._keys(device, tasks), strict=True)),
            "order": pa.array(np.arange(len(tasks), dtype="u4")),
        }
        records = Records()
        # The first round runs every slot once.
        new = len(self._program.slot_kernel) - tasks.first if self._graph else len(tasks)
        if new > 0:
            reusable, shared = np.full(len(tasks), self._reusable), self._slot_description[slots]
            records.tables["task_info"] = table(TASK_INFO, **columns, reusable=reusable, shared=shared)[:new]
            records.shared["task_info"] = self._descriptions
        records.tables["task"] = table(TASK, **columns, start_ns=tasks.start_ns, end_ns=tasks.end_ns)
        return records

    def _keys(self, device: int, tasks: Spans) -> list[pa.Array]:
        slots = tasks.places
        if self._graph:
            stream = _FIRST_GRAPH_STREAM + self._program.slot_step[slots]
            batch, task = np.zeros_like(slots), self._slot_task_id[slots]
        else:
            stream = np.full_like(slots, _EAGER_STREAM)
            batch, task = np.divmod(tasks.numbers + self._first_task_id[device], TASK_IDS)
        return [pa.array(part.astype("u4")) for part in (stream, task, batch, self._slot_context[slots])]


class Collectives:
    def __init__(self, spec: FleetSpec, program: Program) -> None:
        self._by_segment = pl.DataFrame(
            {
                "op_type": [f"hcom_{segment.collective}_" for segment in program.segments],
                "count": [segment.elements for segment in program.segments],
                "model_id": program.segment_step if spec.mode == "graph" else [NO_ID] * len(program.segments),
            }
        )

    def describe(self, queue: Queue) -> None:
        """Prepares what all devices have in common about the collectives in the queue."""
        rows = self._by_segment[queue.places].with_columns(
            op_name=pl.format(f"{{}}_{_GROUP}_{{}}_1", "op_type", pl.int_range(pl.len()) + queue.first),
            group=pl.lit(_GROUP),
            dtype=pl.lit("BFP16"),
            algorithm=pl.lit("MESH-RING"),
            start_ns=0,
            end_ns=0,
        )
        self._first, self._described = queue.first, Records.of(communication=rows).tables["communication"]

    def table(self, spans: Spans, order: Ints) -> pa.RecordBatch:
        common = self._described.slice(spans.first - self._first, len(spans))
        columns = dict(zip(COMMUNICATION.schema.names, common.columns, strict=True))
        columns |= {"start_ns": spans.start_ns, "end_ns": spans.end_ns, "order": order.astype("u4")}
        return table(COMMUNICATION, **columns)
