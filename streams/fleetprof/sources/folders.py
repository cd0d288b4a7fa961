"""How the profilers lay out a capture's folders."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

_OUTPUT_FOLDERS = ("ASCEND_PROFILER_OUTPUT", "mindstudio_profiler_output")
_CAPTURE_NAME = re.compile(r"PROF_.+|.+_ascend_(pt|ms)")
DEVICE_FOLDER = re.compile(r"device_(\d{1,5})")
UNIFIED_DB = re.compile(r"(msprof|ascend_\w+_profiler).*\.db", re.IGNORECASE)
SLICE = re.compile(r"(?:(?P<age>aging|unaging)\.)?(?P<name>.+?)(?:\.\d+)?\.slice_(?P<number>\d{1,9})")
INTERMEDIATE_DB = re.compile(r"(ge_info|ascend_task|metric_summary|hccl\w*)\.db")
SLICE_MARK = re.compile(r"_slice_(\d+)")
STAMP_MARK = re.compile(r"_(\d{14})")
EXPORT_IT = "export it with `msprof --export=on --output=FOLDER`"


def spelled_out(path: Path) -> Path:
    """With the names of its folders, which `.` and `..` hide."""
    return Path(os.path.normpath(path.absolute()))


def slice_number(path: Path) -> int | None:
    return int(found[1]) if (found := SLICE_MARK.search(path.name)) else None


def stamp(path: Path) -> int:
    return int(found[1]) if (found := STAMP_MARK.search(path.name)) else 0


def table_name(path: Path) -> str:
    """What the slices of a table, and its exports at different times, have in common."""
    return SLICE_MARK.sub("", STAMP_MARK.sub("", path.name))


def has_capture_name(name: str) -> bool:
    return bool(_CAPTURE_NAME.fullmatch(name))


def is_capture(folder: Path) -> bool:
    """By its name or, since users rename captures, by what it holds."""
    parts = (*_OUTPUT_FOLDERS, "host/data")
    return has_capture_name(folder.name) or any(any(folder.glob(part)) for part in parts)


def capture_of(folder: Path) -> Path | None:
    """The capture whose exports this folder holds."""
    if folder.name in _OUTPUT_FOLDERS:
        return folder.parent
    return folder if is_capture(folder) else None


def framework_capture_of(capture: Path) -> Path | None:
    """The capture of PyTorch or MindSpore that holds this one of msprof."""
    outer = capture.parent
    is_framework = outer.name.endswith(("_ascend_pt", "_ascend_ms")) or (outer / _OUTPUT_FOLDERS[0]).is_dir()
    return outer if is_framework and capture.name.startswith("PROF_") else None


def is_framework_export(path: Path) -> bool:
    return spelled_out(path).parent.name == _OUTPUT_FOLDERS[0]


def exports_in(capture: Path) -> list[Path]:
    folders = [capture, *(capture / name for name in _OUTPUT_FOLDERS)]
    return [path for folder in folders for path in sorted(folder.glob("*.*"))]


def raw_slices_in(capture: Path) -> list[Path]:
    """None unless a device has some."""
    slices = _parts(capture, "data", SLICE)
    return slices if device_folders(slices) else []


def intermediate_dbs_in(capture: Path) -> list[Path]:
    """None unless a device has its table of tasks."""
    dbs = _parts(capture, "sqlite", INTERMEDIATE_DB)
    return dbs if any(path.name == "ascend_task.db" for path in dbs) else []


def _parts(capture: Path, folder: str, name: re.Pattern[str]) -> list[Path]:
    paths = (path for side in ("device_*", "host") for path in sorted(capture.glob(f"{side}/{folder}/*")))
    return [path for path in paths if name.fullmatch(path.name) and path.is_file()]


def capture_of_part(path: Path) -> Path:
    """The capture of a raw slice or of an intermediate db."""
    return path.parents[2]


def device_folders(parts: Iterable[Path]) -> dict[int, Path]:
    folders = {path.parents[1] for path in parts}
    return dict(sorted((int(found[1]), f) for f in folders if (found := DEVICE_FOLDER.fullmatch(f.name))))


def why_no_task_table(capture: Path) -> str:
    if not any(capture.iterdir()):
        return "the capture is empty"
    if any(capture.glob("**/device_*/start_info*")):
        ended = any(capture.glob("**/end_info*"))
        why = "no task ran, or the data was deleted" if ended else "it was aborted, or is still going on"
        return f"the run has no device data: {why}"
    return "the capture has no op_summary, kernel_details or unified db: it is not exported, or no task ran"
