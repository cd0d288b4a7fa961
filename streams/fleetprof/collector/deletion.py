"""Decides whether a delivered capture may be deleted, and deletes it."""

import errno
import os
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from fleetprof.collector.readiness import Survey
from fleetprof.errors import BadInputError
from fleetprof.sources.database import Database
from fleetprof.sources.folders import DEVICE_FOLDER

# What a profiler writes for any run. It was read, says the same in another form, or is the trace of the
# host's calls. Anything else may be data that somebody asked for, or somebody's own file.
_EXPENDABLE = re.compile(
    r"""
    (PROF_[^/]+/)? (
        (host|device_\d+) / (
            (start_info|end_info|host_start\.log|dev_start\.log|(info|sample|incompatible_features)\.json)
                (\.\d+)?(\.done)?
          | sqlite/\w+\.db
          | data/all_file\.complete
          | data/(
                ffts_profile|stars_soc|ts_track|lpm(Freq|Info)Conv|aicore|hwts
              | (un)?aging\.(api_event|compact|additional\.(
                    context_id_info|tensor_info|hash_dic|type_info_dic|hccl_info|graph_id_map|fusion_op_info
                ))
            )\.([\w.]+\.)?slice_\d+(\.done|\.complete)?
        )
      | msprof_\d+\.db
      | mindstudio_profiler_log/[\w.-]+\.log
      | mindstudio_profiler_output/(
            README\.txt
          | (op_summary|(op|api|communication)_statistic|task_time|step_trace|msprof|prof_rule)
                (_slice|_\d+)*\.(csv|json)
        )
    )
  | profiler_(info(_\d+)?|metadata)\.json
  | FRAMEWORK/torch\.op_(range|mark)
  | logs/[\w.-]+\.log
  | ASCEND_PROFILER_OUTPUT/(
        analyse\.done | analysis\.db | ascend_\w+_profiler(_\d+)?\.db
      | (kernel_details|operator_details|op_statistic|api_statistic|step_trace_time)\.csv
      | (trace_view|communication|communication_matrix)\.json
    )
    """,
    re.VERBOSE,
)
_UNREAD_TABLES = ("MSTX_EVENTS",)
# A db may have been written after the capture was read.
_MEMORY_TABLES = ("MEMORY_RECORD", "OP_MEMORY", "NPU_MEM", "NPU_MODULE_MEM", "NPU_OP_MEM")


def why_data_is_unread(survey: Survey, read: Collection[Path], devices: Collection[int]) -> str | None:
    """`read` are the files that gave the recordings, and `devices` those that they had."""
    top = survey.folders[0] if survey.folders else None
    for path in survey.files:
        name = str(path.relative_to(top)) if top else path.name
        if path not in read and not (top and _EXPENDABLE.fullmatch(name)):
            return f"it holds {name}, which was not read"
        tables = _UNREAD_TABLES + (() if path in read else _MEMORY_TABLES)
        if path.suffix == ".db" and path.parent.name != "sqlite" and (table := _first_table(path, tables)):
            return f"{name} holds {table}, which was not read"
    for folder in survey.folders:
        if (device := DEVICE_FOLDER.fullmatch(folder.name)) and int(device[1]) not in devices:
            return f"nothing was read of {folder.name}"
    return None


def _first_table(path: Path, tables: Iterable[str]) -> str | None:
    try:
        with Database(path) as db:
            return next((table for table in tables if db.columns(table)), None)
    except (BadInputError, OSError):
        return "something damaged"


def _first_link(root: Path, paths: Iterable[Path]) -> Path | None:
    places = {place for path in paths for place in (path, *path.parents) if place.is_relative_to(root)}
    return next((place for place in sorted(places) if place.is_symlink()), None)


def delete(root: Path, files: Collection[Path], folders: Collection[Path] = ()) -> None:
    """Only what is listed goes, so that a folder stays if something has appeared in it. Raises OSError."""
    if link := _first_link(root, [*files, *folders]):
        raise OSError(errno.ELOOP, f"{link} is a symbolic link")
    for path in files:
        _remove(root, path, os.unlink)
    for folder in sorted(folders, reverse=True):
        if folder != root:
            _remove(root, folder, os.rmdir)


def _remove(root: Path, path: Path, remove: Callable[..., None]) -> None:
    """Opens each folder on the way without following links, in case one was put there after the check."""
    start = root.parent if path == root else root
    with ExitStack() as opened, suppress(FileNotFoundError):
        inside = None
        for name in (str(start), *path.relative_to(start).parts[:-1]):
            strict = 0 if name == str(root.parent) else os.O_NOFOLLOW
            inside = os.open(name, os.O_RDONLY | os.O_DIRECTORY | strict, dir_fd=inside)
            opened.callback(os.close, inside)
        remove(path.name, dir_fd=inside)
