"""What the store says, and the docs' own examples."""

import re
import threading
from dataclasses import replace
from pathlib import Path

import polars as pl

from fleetprof.collector.identity import Identity
from fleetprof.collector.watch_settings import WatchSettings
from fleetprof.collector.watching import Watcher
from fleetprof.engine.merging import latest_sessions
from fleetprof.records.session import Session
from fleetprof.sources.context import Overrides
from fleetprof.store.store import Store

ROOT = Path(__file__).parents[2]


def example(language, holding):
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)
    (block,) = [block for block in blocks if holding in block]
    return block


def rows(store, kind, workload=None):
    found = Store(str(store), create=True).scan(kind)
    return (found.filter(workload=workload) if workload else found).collect()


def totals(store, workload=None, kind="op"):
    """By op type: the count and the nanoseconds."""
    sums = rows(store, kind, workload).group_by("op_type").agg(pl.sum("count"), pl.sum("total_ns"))
    return {op_type: (count, total) for op_type, count, total in sums.iter_rows()}


def sessions(store, workload=None):
    return latest_sessions(rows(store, "session", workload).lazy()).collect().sort("device").to_dicts()


def counted(store, workload, outcome):
    return rows(store, "tally", workload).filter(outcome=outcome)["count"].sum()


def settings_of(fleet):
    return {"brokers": fleet.kafka.brokers, "topic_prefix": fleet.kafka.topic_prefix, "patience": 30}


class Watch:
    """A watcher that a test steps by hand, so that nothing depends on timing."""

    def __init__(self, root, destination, **settings):
        self.problems = []
        self._root, self._destination = root, destination
        self.settings = WatchSettings(**{"settle": 0} | settings)
        self._watcher = None
        self.restart()

    def restart(self, **settings):
        self.close()
        self.settings = replace(self.settings, **settings)
        identity = Identity(Overrides(host="node-1"), None, Session())
        self._watcher = Watcher(self._root, self._destination, identity, self.settings, self.problems.append)
        return self

    def look(self):
        """The first poll sees a capture, and the second sees that it has not changed."""
        for _ in range(3):
            while self._watcher.poll(threading.Event()):
                pass

    def said(self):
        """What it has reported since the last call."""
        causes = [f"{'error' if each.rejected else 'note'}: {each}" for each in self.problems]
        self.problems.clear()
        return causes

    def close(self):
        if self._watcher:
            self._watcher.close()
