"""Lines and files as msMonitor's npu-monitor documents them."""

import json

from tests.sources.samples import T0

ADD = "Add_93b3f8e9594b4018902b635fff3a83c5_high_performance_210000000"


def line(**fields):
    return json.dumps(fields, sort_keys=True, separators=(",", ":")) + "\n"


def kernel(number, name=ADD, device=0, **others):
    span = {"startNs": T0 + 1000 * number, "endNs": T0 + 1000 * number + 10}
    fields = {"deviceId": device, "streamId": 2, "type": "KERNEL_AIVEC", "correlationId": number}
    return line(kind="Kernel", name=name, **span | fields | others)


def kernels(first, stop, **others):
    return "".join(kernel(number, **others) for number in range(first, stop))


def collective(number, count=1024):
    span = {"startNs": T0 + 1000 * number, "endNs": T0 + 1000 * number + 70}
    about = {"dataType": "FP16", "count": count, "commName": "group_0", "algType": "RING"}
    return line(kind="Communication", name="hcom_allReduce_", deviceId=0, streamId=4, **span, **about)


MARKER = line(kind="Marker", name="step", startNs=T0, endNs=T0, sourceKind="Host", domain="default", id=1)
STOP = line(kind="parallel_group_info", value="{}") + line(kind="rank_device_map", rank=3, device=[0])


def append(folder, number, text, pid=41, rank=3):
    """Adds to the process's file of this number."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"msmonitor_{pid}_{20270102120000000 + number}_{rank}.jsonl"
    with path.open("a") as file:
        file.write(text)
    return path
