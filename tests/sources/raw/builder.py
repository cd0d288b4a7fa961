"""Writes small raw captures record by record, with `struct`, so that the decoder's layouts are checked."""

import json
import struct
from collections import defaultdict

from tests.sources.samples import T0

NS_PER_TICK = 20
MODEL, NODE, HCCL, RUNTIME = 15_000, 10_000, 5_500, 5_000
AICORE, AICPU, MEMCPY, FFTS_PLUS, AIVEC, FLIP, MIX_AIC = 0, 1, 5, 52, 66, 98, 108
PIPE_EVENTS = {"ai_core": "416,417,9,302,c,303,54,55", "aiv": "8,a,9,b,c,d,54,55"}
TYPES = {
    AICORE: "KERNEL_AICORE",
    AICPU: "KERNEL_AICPU",
    MEMCPY: "MEMCPY_ASYNC",
    FFTS_PLUS: "FFTS_PLUS",
    AIVEC: "KERNEL_AIVEC",
    MIX_AIC: "KERNEL_MIX_AIC",
}


def tensor(direction=0, dims=(8, 16), dtype=1, format=2):
    return struct.pack("<11I", direction, format, dtype, *(*dims, *[0] * 8)[:8])


class Capture:
    """Tick 0 is T0, when the session begins. Cores run at 1000 MHz: 2 cube and 4 vector cores."""

    def __init__(self, folder, devices=(0,)):
        self.folder, self.devices = folder, devices
        self.slices = defaultdict(bytearray)
        self.hashes = {}
        self.info = {"platform_version": "5", "drvVersion": 467_992, "hostname": "n1"}
        self.sample = {"prof_level": "level1", "ai_core_metrics": "PipeUtilizationExct"}
        self.sample |= {"aiv_metrics": "PipeUtilization"}
        self.sample |= {f"{side}_profiling_events": events for side, events in PIPE_EVENTS.items()}
        self.stamp = 1000

    def hash(self, text):
        return self.hashes.setdefault(text, 2**63 + len(self.hashes))

    def host(self, name, size, stamp, body, level=NODE, thread=7, length=24, age="aging"):
        header = struct.pack("<HHIIIQ", 0x5A5A, level, 0, thread, length, stamp)
        self.slices[f"host/data/{age}.{name}"] += (header + body).ljust(size, b"\0")

    def interval(self, begin, end, item, level=NODE, thread=7):
        item = self.hash(item) if isinstance(item, str) else item
        self.host("api_event.data", 40, begin, struct.pack("<qQ", end, item), level, thread)

    def track(self, stamp, task, stream=2, type=AICORE, name="", thread=7, device=0, flip=0, blocks=None):
        body = struct.pack(
            "<4HQQH2xB", device, stream, task, flip, type, self.hash(name), *(blocks or (0, 0))
        )
        self.host("compact.task_track", 64, stamp, body, RUNTIME, thread, 40 if blocks else 24)

    def basic(self, stamp, name, task_type=0, blocks=2, ratio=0, **header):
        body = struct.pack("<QIQHHI", self.hash(name), task_type, self.hash(name.upper()), blocks, ratio, 0)
        self.host("compact.node_basic_info", 64, stamp, body, **header)

    def tensors(self, stamp, name, *tensors, count=None):
        body = struct.pack("<QI", self.hash(name), count or len(tensors)) + b"".join(tensors)
        self.host("additional.tensor_info", 256, stamp, body)

    def contexts(self, stamp, name, *ids):
        body = struct.pack(f"<QI{len(ids)}I", self.hash(name), len(ids), *ids)
        self.host("additional.context_id_info", 256, stamp, body)

    def launch(self, name, task, stream=2, type=AICORE, device=0, **basic):
        """One op in a node of its own. Returns a stamp inside the node."""
        self.stamp += 100
        self.interval(self.stamp - 50, self.stamp, name)
        self.track(self.stamp - 10, task, stream, type, device=device)
        self.basic(self.stamp, name, **basic)
        return self.stamp

    def device(self, name, size, type, words, body, device=0, entry=0):
        path = f"device_{device}/data/{name}.data.{device}"
        head = type | len(self.slices[path]) // size % 16 << 6 | entry << 10
        self.slices[path] += (struct.pack("<4H", head, 0x6BD3, *words) + body).ljust(size, b"\0")

    def log(self, type, task, tick, stream=2, context=0, **others):
        self.device("stars_soc", 64, type, (stream, task), struct.pack("<qHH", tick, 6, context), **others)

    def run(self, task, start, end, stream=2, context=None, **others):
        for is_end, tick in enumerate((start, end)):
            self.log(is_end + (0 if context is None else 34), task, tick, stream, context or 0, **others)

    def kernel(self, name, task, start, end, stream=2, device=0):
        self.launch(name, task, stream, device=device)
        self.run(task, start, end, stream, device=device)

    def pmu(self, task, end, cycles, counters=(1,) * 8, ffts=0, subtask=0, vector_block=False, type=40):
        core = ffts << 13 | vector_block
        body = struct.pack("<8xHHH10xQ8x10Q", subtask, 0, core, cycles, *counters, 0, end)
        self.device("ffts_profile", 128, type, (2, task), body)

    def host_flip(self, task=0, flip=1):
        self.stamp += 100
        self.track(self.stamp, task, type=FLIP, flip=flip)

    def device_flip(self, tick, task=0, flip=1):
        record = struct.pack("<BBHIQ4H16x", 1, 14, 40, 0, tick, 2, flip, 0, task)
        self.slices["device_0/data/ts_track.data.0"] += record

    def write(self):
        texts = {
            "hash_dic": "".join(f"{key}:{text}\n" for text, key in self.hashes.items()),
            "type_info_dic": "".join(f"{RUNTIME}_{number}:{name}\n" for number, name in TYPES.items()),
        }
        dictionaries = {f"host/data/unaging.additional.{name}": text.encode() for name, text in texts.items()}
        for name, content in (dictionaries | self.slices).items():
            write_slice(self.folder / f"{name}.slice_0", content)
        start = json.dumps({"collectionTimeBegin": str(T0 // 1000), "clockMonotonicRaw": "5000"})
        (self.folder / "host/start_info").write_text(start)
        for device in self.devices:
            cores = {"hwts_frequency": "50", "aic_frequency": "1000", "ai_core_num": 2, "aiv_num": 4}
            files = {
                f"info.json.{device}": json.dumps(self.info | {"DeviceInfo": [{"id": device, **cores}]}),
                f"start_info.{device}": start,
                f"host_start.log.{device}": "[Device0]\nclock_monotonic_raw: 5000\ncntvct_diff: 0\n",
                f"dev_start.log.{device}": "clock_monotonic_raw: 1\ncntvct: 0\n",
                "sample.json": json.dumps(self.sample),
            }
            for name, text in files.items():
                (self.folder / f"device_{device}" / name).write_text(text)
        return self.folder


def write_slice(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.with_name(f"{path.name}.done").write_text(f"filesize:{len(content)}\nstarttime:0\nendtime  :0\n")


def spans(result):
    """Each execution's op name, and its start and end in ticks."""
    rows = result.tasks.select("op_name", "start_ns", "end_ns").iter_rows()
    return [(name, (start - T0) // NS_PER_TICK, (end - T0) // NS_PER_TICK) for name, start, end in rows]
