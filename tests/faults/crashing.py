"""Runs fleetprof, and kills it with SIGKILL at one exact point: `crashing.py POINT TURN ARGUMENTS...`."""

import importlib
import os
import signal
import sys
from itertools import count

from fleetprof.cli.main import main

# The module, class and method, and whether the kill comes after the call or before.
POINTS = {
    "after_a_file": ("store.files", "Files", "write", True),
    "before_the_commit": ("store.table", "Table", "commit", False),
    "after_the_commit": ("store.table", "Table", "commit", True),
    "while_publishing": ("broker.sender", "Sender", "send", True),
    "before_acknowledging": ("worker.worker", "Worker", "_publish", True),
    "after_acknowledging": ("worker.worker", "Worker", "_begin_commit", False),
}


def command(point, turn):
    return sys.executable, __file__, point, turn


def arm(point, turn):
    module, class_name, method, after = POINTS[point]
    owner = getattr(importlib.import_module(f"fleetprof.{module}"), class_name)
    original, calls = getattr(owner, method), count(1)

    def crashing(*args, **kwargs):
        fatal = next(calls) >= turn
        result = original(*args, **kwargs) if after or not fatal else None
        if fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(owner, method, crashing)


if __name__ == "__main__":
    arm(sys.argv[1], int(sys.argv[2]))
    main(sys.argv[3:])
