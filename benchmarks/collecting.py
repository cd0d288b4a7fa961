"""What watching costs with many old captures, and how fast msMonitor's files are followed into a store.

python -m benchmarks.collecting
"""

import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

from fleetprof.collector.destinations import ToStore
from fleetprof.collector.identity import Identity
from fleetprof.collector.watch_settings import WatchSettings
from fleetprof.collector.watching import Watcher
from fleetprof.records.session import Session
from fleetprof.sources.context import Overrides
from tests.sources.msmonitor_samples import append, kernels
from tests.sources.samples import HEADER, row, write

CAPTURES = 5000
FILES, LINES = 100, 10_000


def timed_polls(folder: Path, polls: int) -> list[tuple[float, float]]:
    """For each poll and those that it calls for at once: the seconds on the clock, and of CPU."""
    identity = Identity(Overrides(host="node-1"), None, Session())
    settings, times = WatchSettings(settle=0, state=folder / "state"), []
    with (
        closing(ToStore(str(folder / "store"))) as store,
        closing(Watcher(folder / "watched", store, identity, settings, print)) as watcher,
    ):
        for _ in range(polls):
            began, used = time.monotonic(), time.process_time()
            while watcher.poll(threading.Event()):
                pass
            times.append((time.monotonic() - began, time.process_time() - used))
    return times


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        old, live = Path(name, "old"), Path(name, "live")
        for number in range(1, CAPTURES + 1):
            capture = old / "watched" / f"job-{number // 100}" / f"PROF_{number}"
            write(capture / "mindstudio_profiler_output/op_summary_20270102120000.csv", HEADER, row(number))
        print(f"{CAPTURES:,} tiny captures are stored in {sum(t for t, _ in timed_polls(old, 2)):.0f} s")
        quiet = sorted(cpu for _, cpu in timed_polls(old, 21))
        print(f"a poll over them then takes {quiet[10] * 1000:.1f} ms of CPU")
        for number in range(FILES):
            append(live / "watched", number, kernels(number * LINES, (number + 1) * LINES))
        ((seconds, cpu),) = timed_polls(live, 1)
        print(f"msMonitor: {FILES * LINES / seconds:,.0f} kernels a second, in {cpu:.1f} s of CPU")


if __name__ == "__main__":
    main()
