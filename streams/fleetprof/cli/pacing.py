"""Simulated time, second by second, until it is up or the user stops it."""

import signal
import threading
import time
from collections.abc import Iterator


def simulated_steps(seconds: float | None, live: bool) -> Iterator[float]:
    """The length of each step. A live step is yielded once the wall clock has passed its end."""
    stop = threading.Event()
    before = {
        number: signal.signal(number, lambda *_: stop.set()) for number in (signal.SIGINT, signal.SIGTERM)
    }
    started, done = time.monotonic(), 0.0
    try:
        while seconds is None or done < seconds:
            step = 1.0 if seconds is None else min(1.0, seconds - done)
            done += step
            if stop.wait(started + done - time.monotonic() if live else 0):
                return
            yield step
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
