"""Runs msPTI's monitors, and frames what they record as one session a device."""

import logging
import uuid
from collections import Counter
from collections.abc import Iterator
from typing import Any

import polars as pl

from fleetprof.collector.live_settings import LiveSettings
from fleetprof.collector.mspti_queue import ActivityQueue
from fleetprof.errors import FleetprofError
from fleetprof.records.frame import Frame
from fleetprof.records.framing import Framer
from fleetprof.records.kinds import SOURCE_FIELDS
from fleetprof.records.session import Session, Source
from fleetprof.sources.mspti_activity import RECORDS_A_KERNEL, records_by_device, split_activity

_DEVICES = range(SOURCE_FIELDS[1].limit or 0)

log = logging.getLogger(__name__)


class MsptiSource:
    def __init__(self, library: Any, settings: LiveSettings) -> None:
        self._library = library
        self._host, self._session = settings.host, settings.identity.session(Session())
        self.id = uuid.uuid4().hex[:16]
        self._kernels, self._ops = ActivityQueue(communication=False), ActivityQueue(communication=True)
        self._monitors: list[Any] = []
        self._framers: dict[int, Framer] = {}
        self._dropped = 0
        self._warned: set[str] = set()

    @property
    def dropped_records(self) -> int:
        return self._dropped + RECORDS_A_KERNEL * self._kernels.unreadable + self._ops.unreadable

    def start(self) -> None:
        """Raises if kernels cannot be recorded. Older releases have no CommunicationMonitor."""
        self._start("KernelMonitor", self._kernels)
        try:
            self._start("CommunicationMonitor", self._ops)
        except Exception as error:
            self._warn_once(f"communication ops are not recorded: {error}")

    def _start(self, name: str, queue: ActivityQueue) -> None:
        monitor = getattr(self._library, name)()
        if (result := monitor.start(queue.put)).value:
            raise FleetprofError(f"msPTI's {name} answers {result.name}")
        self._monitors.append(monitor)

    def stop(self) -> None:
        self._call("stop", self._monitors)
        self._monitors = []

    def _call(self, method: str, monitors: list[Any]) -> None:
        for monitor in monitors:
            try:
                if (result := getattr(monitor, method)()).value:
                    raise FleetprofError(result.name)
            except Exception as error:
                self._warn_once(f"msPTI's {method} failed: {error}")

    def _warn_once(self, message: str) -> None:
        if message not in self._warned and len(self._warned) < 20:
            self._warned.add(message)
            log.warning("%s", message)

    def frames(self, last: bool) -> Iterator[Frame]:
        if last:
            self.stop()
        else:
            # Left alone, msPTI waits until a buffer is nearly full. One call serves every monitor.
            self._call("flush_all", self._monitors[:1])
        (kernels, lost_kernels), (ops, lost_ops) = self._kernels.take(), self._ops.take()
        if lost_kernels or lost_ops:
            self._warn_once("records come faster than they can be sent, and some are dropped")
        if self._kernels.unreadable or self._ops.unreadable:
            self._warn_once("some of msPTI's records lack a documented attribute, and are dropped")
        sound, faulty = split_activity(pl.concat([kernels, ops], how="diagonal"))
        for device, is_op, cause, count in faulty.group_by("device", "communication", "cause").len().rows():
            self._warn_once(f"records from msPTI are dropped: {cause}")
            (lost_ops if is_op else lost_kernels)[device] += count

        for device, records in records_by_device(sound).items():
            yield from self._framer(device).cut(records)
        lost = lost_ops + Counter({device: RECORDS_A_KERNEL * n for device, n in lost_kernels.items()})
        self._dropped += lost.total()
        yield from (self._framer(d).skip("tasks", count) for d, count in lost.items() if d in _DEVICES)
        if last:
            yield from (framer.end() for framer in self._framers.values())

    def _framer(self, device: int) -> Framer:
        if device not in self._framers:
            source = Source(self._host, device, self.id)
            self._framers[device] = Framer(source, self._session, "mspti:1", order_matters=False)
        return self._framers[device]
