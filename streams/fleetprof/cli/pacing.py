"""Simulated time, second by second, until it is up or the user stops it."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def stop_on_signal() -> Iterator[threading.Event]:
    stop = threading.Event()
    before = {
        number: signal.signal(number, lambda *_: stop.set()) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def simulated_steps(seconds: float | None, live: bool) -> Iterator[float]:
    """The length of each step. A live step is yielded once the wall clock has passed its end."""
    started, done = time.monotonic(), 0.0
    with stop_on_signal() as stop:
        while seconds is None or done < seconds:
            step = 1.0 if seconds is None else min(1.0, seconds - done)
            done += step
            if stop.wait(started + done - time.monotonic() if live else 0):
                return
            yield step
