"""Finds and reads the CSVs of `msprof op`: OpBasicInfo, and beside it a table a metric group."""

import re
from dataclasses import replace
from pathlib import Path

import polars as pl

from fleetprof.errors import BadInputError
from fleetprof.pmu.catalog import CYCLES, TIME, UNITS, plain_name
from fleetprof.pmu.planning import GROUPS
from fleetprof.sources.context import RowProblems
from fleetprof.sources.csv_cells import Layout, read_cells
from fleetprof.sources.csv_header import text_layout
from fleetprof.sources.pmu_names import metric_in_header

BASIC_INFO = re.compile(r"OpBasicInfo(?P<stamp>_\d{17})?\.csv", re.IGNORECASE)

_WHAT = "a table of `msprof op`"
_TEXTS: dict[str, tuple[str, ...]] = {
    "op_name": ("Op Name",),
    "core_type": ("Op Type",),
    "duration": ("Task Duration(us)",),
}
_WHOLE_NUMBERS: dict[str, tuple[str, ...]] = {
    "block_num": ("Block Dim", "Block Num"),
    "mix_block_num": ("Mix Block Dim", "Mix Block Num"),
    "device": ("Device Id",),
    "pid": ("Pid",),
}


def tables_beside(basic_info: Path) -> list[Path]:
    """In the order of GROUPS. Where several kernels' files share a folder, their stamps tell them apart."""
    files = sorted(basic_info.parent.iterdir())
    own = BASIC_INFO.fullmatch(basic_info.name)
    alone = sum(bool(BASIC_INFO.fullmatch(path.name)) for path in files) <= 1
    stamp = r"(_\d{17})?" if alone else (own and own["stamp"]) or ""
    names = [re.compile(rf"{group}{stamp}\.csv", re.IGNORECASE) for group in GROUPS]
    return [path for name in names for path in files if name.fullmatch(path.name)]


def read_basic_info(path: Path, problems: RowProblems) -> tuple[pl.DataFrame, Layout]:
    found = text_layout(path, _TEXTS | _WHOLE_NUMBERS, ["op_name", "duration"], _WHAT, ["duration"])
    texts, numbers = (
        {n: found.texts[n] for n in part if n in found.texts} for part in (_TEXTS, _WHOLE_NUMBERS)
    )
    layout = replace(found, texts=texts, whole_numbers=numbers)
    return _cells(path, layout, problems), layout


def read_cores(path: Path, problems: RowProblems) -> pl.DataFrame:
    """One row a core, with the columns that profiles keep."""
    header = text_layout(path, {CYCLES: (f"aic_{CYCLES}", f"aiv_{CYCLES}")}, [CYCLES], _WHAT, []).header
    columns = {name: (title,) for title in header if (name := metric_in_header(title)) and _is_kept(name)}
    found = text_layout(path, {**columns}, [*columns], _WHAT, [*columns])
    return _cells(path, replace(found, texts={}, measures=found.texts), problems).drop("number")


def _is_kept(column: str) -> bool:
    core, _, rest = column.partition("_")
    return core in ("aic", "aiv") and plain_name(rest) in (*UNITS, CYCLES, TIME)


def _cells(path: Path, layout: Layout, problems: RowProblems) -> pl.DataFrame:
    if not (parts := list(read_cells(path, layout, problems, lambda _: None))):
        raise BadInputError("the table has no rows")
    return pl.concat(parts)
