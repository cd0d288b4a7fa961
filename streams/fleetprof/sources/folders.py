"""How the profilers lay out a capture's folders."""

import os
import re
from pathlib import Path

_OUTPUT_FOLDERS = ("ASCEND_PROFILER_OUTPUT", "mindstudio_profiler_output")
_CAPTURE_NAME = re.compile(r"PROF_.+|.+_ascend_(pt|ms)")
DEVICE_FOLDER = re.compile(r"device_(\d{1,5})")
UNIFIED_DB = re.compile(r"(msprof|ascend_\w+_profiler).*\.db", re.IGNORECASE)


def spelled_out(path: Path) -> Path:
    """With the names of its folders, which `.` and `..` hide."""
    return Path(os.path.normpath(path.absolute()))


def is_capture(folder: Path) -> bool:
    """By its name or, since users rename captures, by what it holds."""
    parts = (*_OUTPUT_FOLDERS, "host/data")
    return bool(_CAPTURE_NAME.fullmatch(folder.name)) or any(any(folder.glob(part)) for part in parts)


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


def exports_in(capture: Path) -> list[Path]:
    folders = [capture, *(capture / name for name in _OUTPUT_FOLDERS)]
    return [path for folder in folders for path in sorted(folder.glob("*.*"))]


def why_no_task_table(capture: Path) -> str:
    if not any(capture.iterdir()):
        return "the capture is empty"
    if any(capture.glob("**/device_*/data/*.slice_*")):
        return "the capture has raw slices only: export it with `msprof --export=on --output=FOLDER`"
    if any(capture.glob("**/device_*/start_info*")):
        ended = any(capture.glob("**/end_info*"))
        why = "no task ran, or the data was deleted" if ended else "it was aborted, or is still going on"
        return f"the run has no device data: {why}"
    return "the capture has no op_summary, kernel_details or unified db: it is not exported, or no task ran"
