"""Reads what `msprof op` wrote about one kernel launch, as a session with one execution.

Whatever the replay mode, the tool has left out the warm-up runs and merged the passes core by core.
"""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

import orjson
import polars as pl

from fleetprof.errors import BadInputError
from fleetprof.pmu.catalog import CYCLES, TIME, UNITS, plain_name
from fleetprof.records.framing import Recording
from fleetprof.records.task_table import records_from_task_table
from fleetprof.sources.context import Context, RowProblems
from fleetprof.sources.csv_cells import cell_cause
from fleetprof.sources.csv_numbers import thousandths
from fleetprof.sources.executions import DESCRIPTION_FIELDS, sound_rows, tidied
from fleetprof.sources.facts import Facts
from fleetprof.sources.folders import spelled_out
from fleetprof.sources.identity import identified
from fleetprof.sources.msprof_op_tables import BASIC_INFO, read_basic_info, read_cores, tables_beside

VERSION = 1

_ONE_KIND_OF_CORE = "AICORE"
_TASK_TYPES = {"VECTOR": "AI_VECTOR_CORE", "CUBE": "AI_CORE", "MIX": "MIX_AIC", _ONE_KIND_OF_CORE: "AI_CORE"}
_DEVICE_FOLDER = re.compile(r"device(\d{1,4})")


def read_msprof_op(files: Sequence[Path], context: Context) -> list[Recording]:
    """`files` is one OpBasicInfo."""
    path = spelled_out(files[0])
    rows = _launches(files[0], context)
    metrics: dict[str, float] = {}
    if context.with_pmu and rows.height > 1:
        context.note(files[0], "it lists several launches, and no table says which one its counters are of")
    elif context.with_pmu:
        metrics = _metrics(files[0], context)
        if rows["core_type"][0] == _ONE_KIND_OF_CORE:
            # The tool writes `aic_` on a 310P too, where op_summary has no prefix.
            metrics = {name.removeprefix("aic_"): value for name, value in metrics.items()}

    # The layout for several devices is device<id>/<OpName>/<n>/.
    folder = _DEVICE_FOLDER.fullmatch(path.parent.parent.parent.name)
    unstated = int(folder[1]) if folder else context.overrides.device or 0
    recordings = []
    for launch in rows.iter_slices(1):
        table = launch.with_columns(pl.lit(value).alias(name) for name, value in metrics.items())
        records = records_from_task_table(table, list(metrics))
        device = unstated if launch["device"][0] is None else launch["device"][0]
        facts = Facts(labels={"start_times": "absent", "tool": "msprof op"})
        session = _session_id(launch, path, rows.height > 1)
        recordings.append(identified(records, device, session, facts, f"msprof_op:{VERSION}", context))
    return recordings


def _launches(path: Path, context: Context) -> pl.DataFrame:
    """A task table whose rows all start at time 0, since the tool does not say when they ran."""
    with RowProblems(path, context) as problems:
        cells, layout = read_basic_info(path, problems)
        blanks = {"core_type": pl.String, "pid": pl.Int64, "device": pl.Int64}
        cells = cells.with_columns(pl.lit(None, t).alias(n) for n, t in blanks.items() if n not in cells)
        cells = cells.filter(pl.any_horizontal(pl.col(*layout.texts).str.strip_chars() != ""))
        kind, name = (
            pl.col("core_type").str.normalize("NFKC").str.strip_chars(" \t.").str.to_uppercase(),
            pl.col("op_name"),
        )
        rows = cells.with_columns(
            pl.col(*layout.whole_numbers, "device").cast(pl.Int64) if layout.whole_numbers else "device",
            start_ns=pl.lit(0, pl.Int64),
            end_ns=thousandths(cells["duration"], layout.decimal_mark),
            core_type=kind,
            # The kernel's name is all that there is, and op-statistic lists only what has a type.
            op_type=name,
            task_type=pl.when(kind == "MIX", name.str.contains("_mix_aiv"))
            .then(pl.lit("MIX_AIV"))
            .otherwise(kind.replace(_TASK_TYPES)),
        ).with_row_index("shared")
        timed = (pl.col("end_ns") > 0).fill_null(False)
        cause = cell_cause("Task Duration(us)", pl.col("duration"), "a plain number of microseconds above 0")
        problems.add(rows.filter(~timed).with_columns(cause=cause))
        # As in a row of totals that a spreadsheet added.
        untyped = pl.col("core_type").eq_missing("")
        problems.add(rows.filter(timed, untyped).with_columns(cause=pl.lit("`Op Type` is empty")))
        descriptions = tidied(rows.select(name for name in DESCRIPTION_FIELDS if name in rows))
        rows = rows.with_columns(descriptions.get_columns()).filter(timed, ~untyped)
        # A device that is not stated is no fault.
        sound = sound_rows(rows.with_columns(pl.col("device").fill_null(0)), descriptions, problems)
    if sound.is_empty():
        raise BadInputError("the table has no usable row")
    return rows.filter(pl.col("shared").is_in(sound["shared"].implode())).drop("shared")


def _session_id(launch: pl.DataFrame, path: Path, among_others: bool) -> str:
    """One process may launch a kernel many times for the same duration, and then only the names differ."""
    named = BASIC_INFO.fullmatch(path.name)
    place = (
        [named["stamp"], path.parent.name.isdecimal() and path.parent.name]
        if named and named["stamp"]
        else []
    )
    stated = launch.select("op_name", "end_ns", "pid").row(0)
    line = launch["number"][0] if among_others else 0
    return hashlib.blake2b(orjson.dumps([*stated, *place, line]), digest_size=8).hexdigest()


def _metrics(basic_info: Path, context: Context) -> dict[str, float]:
    """A table that is absent or unreadable, as after a failed pass, takes only its own metrics with it."""
    metrics: dict[str, float] = {}
    if not (tables := tables_beside(basic_info)):
        context.note(basic_info, "it has no table of counters beside it, such as PipeUtilization.csv")
    for path in tables:
        try:
            with RowProblems(path, context) as problems:
                metrics |= {
                    n: v for n, v in _over_cores(read_cores(path, problems)).items() if n not in metrics
                }
        except BadInputError as error:
            context.reject(path, str(error))
        except OSError as error:
            context.reject(path, f"it cannot be read: {error.strerror}")
    return metrics


def _over_cores(cores: pl.DataFrame) -> dict[str, float]:
    """Cycles and counts add up, and a ratio or bandwidth is weighted by each core's cycles."""

    def figure(column: str) -> pl.Expr:
        core, _, rest = column.partition("_")
        name, value, weight = plain_name(rest), pl.col(column), f"{core}_{CYCLES}"
        if name == CYCLES or UNITS.get(name) == "count":
            return pl.when(value.count() > 0).then(value.sum())
        if name == TIME or weight not in cores:
            return value.mean()
        return (value * pl.col(weight)).sum() / pl.col(weight).filter(value.is_not_null()).sum()

    figures = cores.fill_nan(None).select(figure(column).alias(column) for column in cores.columns)
    return {
        name: value for name, value in figures.fill_nan(None).row(0, named=True).items() if value is not None
    }
