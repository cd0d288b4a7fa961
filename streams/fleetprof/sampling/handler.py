"""Windows from inside a job, through torch_npu's profiler. Once set up, nothing here raises or waits long."""

import json
import logging
import os
import shutil
import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from fleetprof.collector.identity import from_environment
from fleetprof.records.kinds import SESSION
from fleetprof.records.rules import checked_values
from fleetprof.records.session import Session
from fleetprof.sampling import rules
from fleetprof.sampling.files import DEFAULT_STORAGE_LIMIT, why_no_room, write_json
from fleetprof.sampling.passes import ROTATED_GROUPS, pass_of_group
from fleetprof.sampling.tags import TAGS_FILE, tags

log = logging.getLogger(__name__)

# Time for a sound disk to take the tags before the job goes on, or exits.
_WAIT_SECONDS = 0.05


def trace_handler(
    folder: str | os.PathLike[str],
    workload: str | None = None,
    labels: Mapping[str, object] | None = None,
    *,
    analyse: bool = False,
    storage_limit: str = DEFAULT_STORAGE_LIMIT,
) -> Callable[[Any], None]:
    """An `on_trace_ready` that leaves tagged windows in `folder`. A wrong argument raises ValueError here.

    While the folder is over `storage_limit`, each new window is deleted, with a warning.
    """
    limit_bytes = rules.storage_limit_bytes(storage_limit)
    found = from_environment(in_job=True)
    given = {name: str(value) for name, value in (labels or {}).items()}
    session = replace(found, workload=workload or found.workload, labels=found.labels | given)
    checked_values(SESSION.fields, asdict(session))
    root = Path(folder).resolve()
    # Making the vendor's handler is the one public way to tell the profiler where to write.
    parsing = {"analyse_flag": True, "async_mode": True} if analyse else {"analyse_flag": False}
    vendors = import_module("torch_npu.profiler").tensorboard_trace_handler(str(root), **parsing)
    finishing: threading.Thread | None = None

    def finish(window: Path) -> None:
        try:
            try:
                _tag(window / TAGS_FILE, session)
            finally:
                # Above all when the disk was too full for the tags.
                if cause := why_no_room(root, limit_bytes):
                    shutil.rmtree(window)
                    log.warning("fleetprof deleted the window %s: %s", window.name, cause)
        except Exception as error:
            log.warning("fleetprof could not finish the window %s: %s", window, error)

    def on_trace_ready(profiler: Any) -> None:
        nonlocal finishing
        try:
            window = Path(profiler.prof_if.prof_path)
            # Another profiler in this process can redirect windows, and those are not ours to delete.
            if window.parent != root:
                raise ValueError(f"it is not in {root}")
            if finishing and finishing.is_alive():
                raise TimeoutError("the disk is still busy with the one before")
            finishing = threading.Thread(target=finish, args=(window,), name="fleetprof-window", daemon=True)
            finishing.start()
            finishing.join(_WAIT_SECONDS)
            if analyse:
                vendors(profiler)
        except Exception as error:
            log.warning("fleetprof left a window as the profiler wrote it: %s", error)

    return on_trace_ready


def _tag(path: Path, session: Session) -> None:
    versions = {"torch_version": getattr(sys.modules.get("torch"), "__version__", None)}
    others = json.loads(path.read_bytes()) if path.exists() else {}
    write_json(path, others | tags(session.workload, versions | session.labels, session.rank))


def duty_cycle(
    folder: str | os.PathLike[str],
    workload: str | None = None,
    *,
    every: int = 1000,
    steps: int = 1,
    warmup: int = 1,
    metrics: str = ROTATED_GROUPS[0],
    **handling: Any,
) -> dict[str, Any]:
    """The arguments of `torch_npu.profiler.profile` that record the last `steps` of each `every` steps."""
    if steps < 1 or warmup < 0 or every < steps + warmup:
        raise rules.InvalidSettingError(
            f"every={every}, steps={steps}, warmup={warmup} is not allowed: "
            "a cycle holds its warm-up and at least one step"
        )
    group, profiler = pass_of_group(metrics).group, import_module("torch_npu.profiler")
    return {
        "activities": [profiler.ProfilerActivity.CPU, profiler.ProfilerActivity.NPU],
        "schedule": profiler.schedule(wait=every - steps - warmup, warmup=warmup, active=steps, repeat=0),
        "experimental_config": profiler._ExperimentalConfig(
            profiler_level=profiler.ProfilerLevel.Level1, aic_metrics=getattr(profiler.AiCMetrics, group)
        ),
        "on_trace_ready": trace_handler(folder, workload, **handling),
    }
