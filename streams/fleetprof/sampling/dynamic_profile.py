"""Asks a running job for windows through torch_npu's dynamic_profile: an edit of its file is a request."""

import fcntl
import json
import re
import shutil
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fleetprof.errors import FleetprofError
from fleetprof.sampling.files import write_json
from fleetprof.sampling.passes import Pass
from fleetprof.sampling.tags import TAGS_KEY, tags

CONFIG_FILE = "profiler_config.json"
_LOCK_FILE = "fleetprof_sampler.lock"
# Asks for nothing in any release: no rank is listed, and step 0 is past.
_IDLE = {
    "start_step": 0,
    "is_rank": True,
    "rank_list": [],
    "experimental_config": {"profiler_level": "Level0"},
    "metadata": {TAGS_KEY: {}},
}


@dataclass(frozen=True)
class WindowSettings:
    steps: int = 1
    warmup: int = 1
    # The rank that runs on this host's device 0. torch_npu selects ranks, not devices.
    first_rank: int = 0
    workload: str | None = None


class DynamicProfile:
    """A `Profiler`. Windows go to a folder of this host and job id, so that no other's pass for an answer."""

    def __init__(self, config_folder: Path, windows: Path, host: str, settings: WindowSettings) -> None:
        self.config = config_folder / CONFIG_FILE
        self.windows = windows.resolve()
        self._host = host
        self._settings = settings
        self._held = ExitStack()
        self._own_folder = self.windows
        self._request: dict[str, Any] = {}
        self._pending = False
        self._earlier: set[Path] = set()
        self._answers: dict[Path, bool] = {}

    def open(self, job_id: str, devices: Sequence[int]) -> None:
        self.config.parent.mkdir(parents=True, exist_ok=True)
        lock = self._held.enter_context(self.config.with_name(_LOCK_FILE).open("a"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FleetprofError(f"another sampler already drives {self.config}") from None
        self._keep_users_config()
        # A job id may be longer than a file name.
        self._own_folder = self.windows / re.sub(r"[^A-Za-z0-9-]", "-", f"{job_id:.120}-{self._host:.120}")
        self._own_folder.mkdir(parents=True, exist_ok=True)
        self._held.callback(self._remove_own_folder)
        self._held.callback(self.end_pass)
        settings = self._settings
        self._request = {
            "activities": ["CPU", "NPU"],
            "prof_dir": str(self._own_folder),
            "analyse": False,
            "start_step": -1,
            "warmup": settings.warmup,
            "active": settings.steps,
            "is_rank": bool(devices),
            "rank_list": [settings.first_rank + device for device in devices],
            "metadata": tags(settings.workload, {"job_id": job_id}),
        }

    def begin_pass(self, wanted: Pass) -> None:
        self._earlier, self._answers = set(self._windows()), {}
        counters = {"profiler_level": "Level1", "aic_metrics": wanted.group}
        self._write(self._request | {"experimental_config": counters})
        self._pending = True

    def answers(self) -> dict[Path, bool]:
        """The windows that began in this pass, each with whether it has ended."""
        for window in {*self._answers, *self._windows()} - self._earlier:
            # Only a collector takes a window away, and only a complete one.
            self._answers[window] = any(window.glob("profiler_info*.json")) or not window.exists()
        return self._answers

    def end_pass(self) -> None:
        """Withdraws the request, which a job that was busy would otherwise answer at any later time."""
        if self._pending:
            self._write(_IDLE)
            self._pending = False

    def close(self) -> None:
        self._held.close()

    def _windows(self) -> list[Path]:
        return list(self._own_folder.glob("*_ascend_pt"))

    def _write(self, config: dict[str, Any]) -> None:
        # The job knows an edit by a modification time that is later in whole seconds.
        modified = int(time.time())
        with suppress(FileNotFoundError):
            modified = max(modified, int(self.config.stat().st_mtime) + 1)
        write_json(self.config, config, modified)

    def _keep_users_config(self) -> None:
        """Putting it back at the end would itself ask for a window."""
        with suppress(FileNotFoundError):
            if json.dumps(TAGS_KEY).encode() not in self.config.read_bytes():
                shutil.copyfile(self.config, self.config.with_suffix(".before-fleetprof"))

    def _remove_own_folder(self) -> None:
        # It stays while it holds windows that wait to be collected.
        with suppress(OSError):
            self._own_folder.rmdir()
