"""Finds a task table's header, and its columns under the names that each release gives them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fleetprof.errors import BadInputError
from fleetprof.sources.csv_cells import SEPARATORS, Layout, split_line
from fleetprof.sources.csv_numbers import decimal_mark
from fleetprof.sources.pmu_names import metric_in_header
from fleetprof.sources.text_pieces import read_head

MAX_TITLE_LINES = 100
MAX_COLUMNS = 256
_SAMPLE_ROWS = 200

# Our name, then msprof's and the frameworks' names for the column.
_TEXTS = {
    "op_name": ("Op Name", "Name"),
    "op_type": ("OP Type", "Type"),
    "task_type": ("Task Type", "Accelerator Core"),
    "op_state": ("OP State",),
    "hf32": ("HF32 Eligible",),
    "input_shapes": ("Input Shapes",),
    "input_dtypes": ("Input Data Types",),
    "input_formats": ("Input Formats",),
    "output_shapes": ("Output Shapes",),
    "output_dtypes": ("Output Data Types",),
    "output_formats": ("Output Formats",),
    "start": ("Task Start Time(us)", "Start Time(us)", "Task Start Time"),
    "duration": ("Task Duration(us)", "Duration(us)"),
}
_WHOLE_NUMBERS = {
    "device": ("Device_id",),
    "model_id": ("Model ID",),
    "task": ("Task ID",),
    "stream": ("Stream ID",),
    "context": ("Context ID",),
    "block_num": ("Block Num", "Block Dim"),
    "mix_block_num": ("Mix Block Num", "Mix Block Dim"),
}
# The task type sets a task table apart from the other tables of names and times in an export.
_REQUIRED = ("op_name", "task_type", "start", "duration")


def _key(title: str) -> str:
    return re.sub(r"[\W_]", "", title.casefold().replace("\u03bc", "u"))


def _positions(keys: list[str], columns: dict[str, tuple[str, ...]]) -> dict[str, int]:
    found = {
        name: [keys.index(k) for k in map(_key, titles) if k in keys] for name, titles in columns.items()
    }
    return {name: positions[0] for name, positions in found.items() if positions}


def find_layout(path: Path, with_pmu: bool) -> Layout:
    what = "a task table (op_summary or kernel_details)"
    layout = text_layout(path, _TEXTS, _REQUIRED, what, ["duration"])
    metrics = {name: place for place, title in enumerate(layout.header) if (name := metric_in_header(title))}
    whole_numbers = _positions([_key(title) for title in layout.header], _WHOLE_NUMBERS)
    _refuse_repeats(layout, whole_numbers | metrics)
    return replace(layout, whole_numbers=whole_numbers, measures=metrics if with_pmu else {})


def text_layout(
    path: Path,
    columns: dict[str, tuple[str, ...]],
    required: Sequence[str],
    what: str,
    decimals: Sequence[str],
) -> Layout:
    """Where these columns are, all as texts. The `decimals` among them tell the table's decimal mark."""
    lines = read_head(path).split("\n")
    if not any(line.strip() for line in lines):
        raise BadInputError("the file is empty")
    fewest_missing = list(required)
    for number, line in enumerate(lines[: MAX_TITLE_LINES + 1], 1):
        for separator in SEPARATORS:
            header = split_line(line, separator)
            texts = _positions([_key(title) for title in header], columns)
            if missing := [name for name in required if name not in texts]:
                fewest_missing = min(fewest_missing, missing, key=len)
                continue
            if len(header) > MAX_COLUMNS:
                raise BadInputError(f"the table has {len(header)} columns, and the limit is {MAX_COLUMNS}")
            sample = [split_line(row, separator) for row in lines[number : number + _SAMPLE_ROWS]]
            cells = [row[texts[name]] for row in sample if len(row) == len(header) for name in decimals]
            layout = Layout(number, header, separator, decimal_mark(cells), texts, {}, {})
            _refuse_repeats(layout, texts)
            return layout
    wanted = ", ".join(" or ".join(f"`{title}`" for title in columns[name][:2]) for name in fewest_missing)
    raise BadInputError(f"it is not {what}: no header has {wanted}")


def _refuse_repeats(layout: Layout, positions: dict[str, int]) -> None:
    keys = [_key(title) for title in layout.header]
    for place in positions.values():
        if keys.count(keys[place]) > 1:
            raise BadInputError(
                f"the header, on line {layout.header_line}, has `{layout.header[place]}` twice"
            )


def is_op_summary(layout: Layout) -> bool:
    """The frameworks' kernel_details is the same table with other names."""
    return _key(layout.header[layout.texts["op_name"]]) == _key(_TEXTS["op_name"][0])
