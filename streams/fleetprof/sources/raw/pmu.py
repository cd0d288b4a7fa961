"""Gives each execution the PMU record that ends inside it, as the metrics that op_summary shows."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from fleetprof.engine.arrays import Array, Columns
from fleetprof.pmu.formulas import Counted, Formula, core_time_us, metric_groups
from fleetprof.sources.derived_metrics import derived_metrics
from fleetprof.sources.pmu_names import shown_metrics
from fleetprof.sources.raw.device_setup import CoreKind, DeviceSetup
from fleetprof.sources.raw.device_tasks import of_known_types, stream_and_task
from fleetprof.sources.raw.layouts import COUNTERS_A_RECORD, FREQUENCY_LOG, PMU_LOG
from fleetprof.sources.raw.lookups import NOWHERE, at, in_order, latest, repeat_numbers, task_key
from fleetprof.sources.raw.remarks import Remarks
from fleetprof.sources.raw.slices import Slices, fields_of

_OF_TASK, _OF_BLOCK = 40, 41
_FFTS_CUBE, _FFTS_PLUS = 0, 4
_SUBTASK_CUBE, _SUBTASK_MIX_CUBE = 0, 6
_OVERFLOW = 4
# Rows whose metrics fit in the processor's cache.
_ROWS_A_STEP = 8192


@dataclass(frozen=True)
class _Side:
    """One kind of core. A 310B's are not told apart."""

    cores: CoreKind
    # By column. The time and the cycles come before them.
    formulas: dict[str, Formula]
    columns: list[str]


@dataclass
class Counters:
    records: Columns
    # The cores' frequency: `mhz` from each `tick` on.
    frequencies: Columns


def read_counters(
    slices: Slices, tasks: Columns, expanded: bool, setup: DeviceSetup, remarks: Remarks
) -> Counters:
    """Each record has the `task` row of its execution, or NOWHERE."""

    def decode(records: Array, _: bool) -> Columns:
        head, core, subtask_type = (records[name].copy() for name in ("head", "core", "subtask_type"))
        of_block, ffts_type = head & 0x3F == _OF_BLOCK, core >> 13
        ffts_plus = ffts_type == _FFTS_PLUS
        contexts = np.where(of_block | ffts_plus, records["subtask"].astype("u4"), 2**16)
        cube = (ffts_type == _FFTS_CUBE) | ffts_plus & np.isin(
            subtask_type, (_SUBTASK_CUBE, _SUBTASK_MIX_CUBE)
        )
        return fields_of(records, "cycles", "counters", "end_tick").adding(
            head=head,
            key=task_key(*stream_and_task(records, expanded), contexts),
            of_block=of_block,
            vector=np.where(of_block, core & 1 == 1, ~cube),
            overflow=records["flags"] & _OVERFLOW != 0,
        )

    log = of_known_types(slices.read(PMU_LOG, decode), PMU_LOG, [_OF_TASK, _OF_BLOCK], [], remarks)
    owners = latest(tasks["key"], tasks["start"], log["key"], log["end_tick"])
    owners[log["end_tick"] > at(tasks["end"], owners, 0)] = NOWHERE
    remarks.count("PMU records that end in no execution of their task", np.count_nonzero(owners == NOWHERE))
    if setup.chip != "Ascend910B":
        remarks.count("PMU records left out, as a counter overflowed", np.count_nonzero(log["overflow"]))
        owners[log["overflow"]] = NOWHERE
    return Counters(log.adding(task=owners), _frequencies(slices, setup))


def _frequencies(slices: Slices, setup: DeviceSetup) -> Columns:
    records = slices.read(FREQUENCY_LOG)
    samples = records["samples"][np.arange(records["samples"].shape[1]) < records["count"][:, None]]
    table = in_order(Columns(tick=samples[:, 0], mhz=samples[:, 1].astype("u4")), "tick")
    return table if table["mhz"].all() and setup.chip == "Ascend910B" else table.take(slice(0))


def metric_values(
    counters: Counters, kernels: Columns, task_count: int, setup: DeviceSetup, remarks: Remarks
) -> tuple[list[str], pl.Series | None]:
    """The metrics' names, and each kernel's values of them or null.

    `kernels` has `task` (its row among the device's `task_count` tasks, or NOWHERE if it is to get no
    values), `duration_ns`, `blocks` and `mix_blocks`.
    """
    if not len(counters.records) or not (sides := _sides(setup, remarks)):
        return [], None
    records = counters.records
    main, other = _records_of(records, kernels, task_count)
    on_vector = at(records["vector"], main, False) & (len(sides) > 1)
    rate = setup.core_mhz * setup.cube.count or None
    measured = [name for side in sides for name in side.columns]
    names = [*measured, *derived_metrics(dict.fromkeys(measured, np.empty(0)), np.empty(0), rate)]

    values = np.zeros((len(kernels), len(names)))
    for start in range(0, len(kernels), _ROWS_A_STEP):
        step = slice(start, start + _ROWS_A_STEP)
        block, first_column = values[step], 0
        for vector, side in enumerate(sides):
            is_main = on_vector[step] == vector
            sources = np.where(is_main, main[step], other[step])
            rows = np.flatnonzero(sources != NOWHERE)
            blocks = np.where(is_main, kernels["blocks"][step], kernels["mix_blocks"][step])[rows]
            columns = _side_values(side, counters, sources[rows], blocks, setup)
            targets = slice(None) if len(rows) == len(block) else rows
            block[targets, first_column : first_column + len(columns)] = columns.T
            first_column += len(columns)
        derived = derived_metrics(
            dict(zip(measured, block.T, strict=False)), kernels["duration_ns"][step], rate
        )
        for place, column in enumerate(derived.values(), first_column):
            block[:, place] = column
    offsets = np.arange(len(kernels) + 1) * len(names)
    return names, pl.Series(
        pa.LargeListArray.from_arrays(offsets, values.ravel(), mask=pa.array(main == NOWHERE))
    )


def _sides(setup: DeviceSetup, remarks: Remarks) -> list[_Side]:
    kinds = {"aic_": setup.cube, "aiv_": setup.vector} if setup.chip == "Ascend910B" else {"": setup.cube}
    sides = []
    for prefix, cores in kinds.items():
        group, counted = (
            metric_groups(setup.chip).get(cores.metric_group, {}),
            cores.events[:COUNTERS_A_RECORD],
        )
        formulas = {
            prefix + name: formula for name, formula in group.items() if formula.events <= set(counted)
        }
        if not formulas:
            remarks.gaps.add(f"the PMU metrics of the group `{cores.metric_group:.40}` are not decoded")
            return []
        columns = shown_metrics([f"{prefix}total_time", f"{prefix}total_cycles", *formulas])
        shown = {column: formulas[name] for name, column in columns.items() if name in formulas}
        sides.append(_Side(cores, shown, list(columns.values())))
    return sides


def _records_of(records: Columns, kernels: Columns, task_count: int) -> tuple[Array, Array]:
    """Each kernel's record for its main kind of core and, if it is a MIX kernel, for the other kind.

    The other kind has a record a block. They are added up into the first of them.
    """
    kernel_of_task = np.full(task_count + 1, NOWHERE)
    kernel_of_task[kernels["task"]] = np.arange(len(kernels))
    kernel_of_task[NOWHERE] = NOWHERE
    owners = kernel_of_task[records["task"]]
    # In both, the spare last place takes the records that have no kernel.
    main, other = np.full((2, len(kernels) + 1), NOWHERE)
    whole = np.flatnonzero(~records["of_block"])
    main[owners[whole]] = whole
    main[-1] = NOWHERE

    blocks = np.flatnonzero(records["of_block"])
    mains = main[owners[blocks]]
    blocks = blocks[(mains != NOWHERE) & (records["vector"][blocks] != records["vector"][mains])]
    places = repeat_numbers(owners[blocks])
    counts = places < kernels["mix_blocks"][owners[blocks]]
    firsts, rest = blocks[counts & (places == 0)], blocks[counts & (places > 0)]
    other[owners[firsts]] = firsts
    for name in ("cycles", "counters"):
        np.add.at(records[name], other[owners[rest]], records[name][rest])
    return main[:-1], other[:-1]


def _side_values(side: _Side, counters: Counters, rows: Array, blocks: Array, setup: DeviceSetup) -> Array:
    """One row a column of the side, for these records."""
    records, mhz = counters.records, np.array([setup.core_mhz])
    if len(counters.frequencies):
        sample = np.searchsorted(counters.frequencies["tick"], records["end_tick"][rows], "right")
        mhz = np.append(mhz, counters.frequencies["mhz"])[sample]
    cycles = records["cycles"][rows].astype("f8")
    time_us = core_time_us(cycles, blocks, side.cores.count, mhz)
    if setup.chip != "Ascend910B":
        # msprof does so for these chips, and every pipe's time follows from it.
        time_us = time_us.round(2)
    counts = records["counters"].take(rows, axis=0).T.astype("f8", order="C")
    counted = Counted(cycles, dict(zip(side.cores.events, counts, strict=False)), time_us, setup.core_mhz)
    return np.array([time_us, cycles, *map(counted.value, side.formulas.values())])
