"""Stand-ins for torch_npu's profiler and for a job under dynamic_profile, as they are documented."""

import itertools
import json
import shutil
import threading
import time
from pathlib import Path
from types import SimpleNamespace

from fleetprof.sampling.passes import GROUPS
from tests.sources.samples import HEADER, row, write

_NUMBERS = itertools.count(1)


def write_window(folder, metadata, raw=None, ended=True):
    """Holds the raw slices of the capture `raw`, or else a table of one kernel."""
    number = next(_NUMBERS)
    window = Path(folder) / f"node-1_4242_{20270102000000000 + number}_ascend_pt"
    (window / "FRAMEWORK").mkdir(parents=True)
    if raw:
        analysed = shutil.ignore_patterns("mindstudio_*", "sqlite", "*.db", "*.complete")
        shutil.copytree(raw, window / raw.name, ignore=analysed, copy_function=shutil.copyfile)
    else:
        write(window / "ASCEND_PROFILER_OUTPUT/kernel_details.csv", HEADER, row(number))
    if ended:
        write(window / "profiler_metadata.json", json.dumps({"ENV_VARIABLES": {}} | metadata))
        write(window / "profiler_info.json", json.dumps({"cann_version": "9.1.0"}))
    return window


class TorchNpuProfiler:
    """The module torch_npu.profiler. Making its handler sets where every later window goes."""

    ProfilerActivity = SimpleNamespace(CPU="CPU", NPU="NPU")
    ProfilerLevel = SimpleNamespace(Level1="Level1")
    AiCMetrics = SimpleNamespace(**{group: f"ACL_{group}" for group in GROUPS})

    def __init__(self):
        self.folder = None
        self.analysed = []
        self.windows = []

    def _ExperimentalConfig(self, profiler_level, aic_metrics):
        return profiler_level, aic_metrics

    def schedule(self, *, wait, active, warmup=0, repeat=0):
        return lambda step: (step + 1) % (wait + warmup + active) == 0

    def tensorboard_trace_handler(self, dir_name, worker_name=None, analyse_flag=True, async_mode=False):
        self.folder = dir_name
        return lambda prof: analyse_flag and self.analysed.append((prof.prof_if.prof_path, async_mode))

    def end_window(self, on_trace_ready):
        self.windows.append(write_window(self.folder, {}))
        on_trace_ready(SimpleNamespace(prof_if=SimpleNamespace(prof_path=str(self.windows[-1]))))
        return self.windows[-1]

    def train(self, steps, *, activities, schedule, experimental_config, on_trace_ready):
        """Gives the steps that ended a window."""
        return [step for step in range(steps) if schedule(step) and self.end_window(on_trace_ready)]


class DynamicJob(threading.Thread):
    """Answers each edit of its config, which it knows by a later modification time in whole seconds."""

    def __init__(self, config_folder, rank=0, **window):
        super().__init__()
        self.config = config_folder / "profiler_config.json"
        self.requests = []
        self._rank = rank
        self._window = window
        self._done = threading.Event()
        if not self.config.exists():
            write(self.config, json.dumps({"start_step": 0, "prof_dir": "./"}))
        self._seen = int(self.config.stat().st_mtime)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self.join()

    def run(self):
        while not self._done.wait(0.005):
            self.step()

    def step(self):
        if (modified := int(self.config.stat().st_mtime)) > self._seen:
            self._seen, request = modified, json.loads(self.config.read_text())
            if request["start_step"] == -1 and (not request["is_rank"] or self._rank in request["rank_list"]):
                self.requests.append(request)
                write_window(request["prof_dir"], request["metadata"], **self._window)

    @property
    def groups(self):
        return [request["experimental_config"]["aic_metrics"] for request in self.requests]


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("it never happened")
