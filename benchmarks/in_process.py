"""What `fleetprof.mspti` costs a job for each kernel, with a stand-in for msPTI and a real broker.

    python -m benchmarks.in_process [--brokers HOST:PORT]

The job is a loop of pure Python that always wants the GIL, which is the worst case. Its cost is the time
that it waits for the GIL while the callback and our threads hold it. Linux only.
"""

import argparse
import statistics
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

import fleetprof.mspti
from ops.kafka.broker import Broker
from tests.collector.mspti_stand_in import KernelData, Library

_NAMES = 500
_SPINS = range(2000)


class Device(Library):
    """Each flush hands over the kernels of the time since the last one."""

    def __init__(self, rate: int) -> None:
        super().__init__()
        self._rate, self._flushed_at, self.kernels = rate, time.monotonic(), 0
        now = time.time_ns()
        names = [f"Op{n % 40}x_{uuid.uuid4().hex}_high_performance_{n}" for n in range(_NAMES)]
        self._pool = [
            KernelData(
                now + n * 10_000, now + n * 10_000 + 5000 + n % 997, names[n * 7 % _NAMES].encode().decode()
            )
            for n in range(rate * 3)
        ]

    def restart(self) -> None:
        self._flushed_at, self.kernels = time.monotonic(), 0

    def flush(self):
        now = time.monotonic()
        due, self._flushed_at = self._pool[: int((now - self._flushed_at) * self._rate)], now
        if callback := self.callbacks.get(KernelData):
            for record in due:
                callback(record)
            self.kernels += len(due)
        return super().flush()


def _seconds_runnable() -> float:
    """For this thread: on a core, or queued for one behind other programs."""
    queued_ns = int(Path("/proc/thread-self/schedstat").read_text().split()[1])
    return time.thread_time() + queued_ns / 1e9


def job(seconds: float) -> float:
    """The seconds in which it waited for the GIL."""
    began, runnable = time.monotonic(), _seconds_runnable()
    while time.monotonic() - began < seconds:
        for _ in _SPINS:
            pass
    return time.monotonic() - began - (_seconds_runnable() - runnable)


def one_round(device: Device, seconds: float, settings: dict) -> tuple[float, float]:
    """Microseconds a kernel: that the job was held up, and of CPU in all other threads."""
    device.restart()
    with fleetprof.mspti.start(**settings) as monitor:
        job(2)
        device.kernels, others = 0, time.process_time() - time.thread_time()
        held_up = job(seconds)
        kernels, others = device.kernels, time.process_time() - time.thread_time() - others
    if not monitor.stop():
        sys.exit(f"not every kernel reached Kafka: {monitor.problem or monitor.dropped}")
    return held_up / kernels * 1e6, others / kernels * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--brokers", help="without it, a broker is started")
    parser.add_argument(
        "--rates", type=int, nargs="+", default=[5_000, 20_000, 100_000], help="kernels a second"
    )
    parser.add_argument("--seconds", type=float, default=6)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        brokers = args.brokers or stack.enter_context(Broker(folder)).address
        prefix = f"bench-{uuid.uuid4().hex[:8]}"
        settings = {
            "brokers": brokers,
            "topic_prefix": prefix,
            "partitions": 1,
            "spool": folder,
            "patience": 60,
        }
        print("kernels/s  job held up, us a kernel (range)  CPU of our threads, us a kernel")
        for rate in args.rates:
            device = sys.modules["mspti"] = Device(rate)
            held, cpu = zip(
                *(one_round(device, args.seconds, settings) for _ in range(args.rounds)), strict=True
            )
            spread = f"{statistics.median(held):.2f} ({min(held):.2f} to {max(held):.2f})"
            print(f"{rate:>9,}  {spread:<32}  {statistics.median(cpu):.2f}", flush=True)


if __name__ == "__main__":
    main()
