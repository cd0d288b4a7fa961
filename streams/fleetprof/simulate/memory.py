"""Device memory under a caching allocator: the same blocks are handed out again in every step."""

from collections import defaultdict

import numpy as np
import pyarrow as pa

from fleetprof.records.columns import Records
from fleetprof.records.kinds import MEMORY_EVENT, MEMORY_SAMPLE, NA
from fleetprof.simulate.launches import table
from fleetprof.simulate.program import Program
from fleetprof.simulate.timeline import Spans

_FIRST_ADDRESS = 0x12C0_0000_0000
_WEIGHT_BYTES = 28 * 2**30
_CAPACITY_BYTES = 64 * 2**30
_SAMPLES_A_SECOND = 10
_OPS = pa.array(["malloc", "free"], pa.large_string())


class _CachingAllocator:
    """Rounds sizes up to a power of two, and never gives a block back to the device."""

    def __init__(self) -> None:
        self.reserved_bytes = _WEIGHT_BYTES
        self._cached: dict[int, list[int]] = defaultdict(list)

    def malloc(self, size: int) -> int:
        if cached := self._cached[(size - 1).bit_length()]:
            return cached.pop()
        address = _FIRST_ADDRESS + self.reserved_bytes
        self.reserved_bytes += 1 << (size - 1).bit_length()
        return address

    def free(self, address: int, size: int) -> None:
        self._cached[(size - 1).bit_length()].append(address)


class Memory:
    """Every step frees all that it takes, so its events can be worked out once and replayed in any order."""

    def __init__(self, program: Program) -> None:
        # For each slot: the block taken as its task starts, and the one freed as it ends. Size 0 is none.
        self._address = np.zeros((len(program.slot_kernel), 2), np.uint64)
        self._size = np.zeros((len(program.slot_kernel), 2), np.int64)
        allocator, live = _CachingAllocator(), []
        for segment, first in zip(program.segments, program.segment_first, strict=True):
            if segment.takes_bytes:
                live.append((allocator.malloc(segment.takes_bytes), segment.takes_bytes))
                self._address[first, 0], self._size[first, 0] = live[-1]
            if segment.frees:
                last = first + len(segment.kernels) - 1
                self._address[last, 1], self._size[last, 1] = live[-1]
                allocator.free(*live.pop())
        self._allocated_after = _WEIGHT_BYTES + np.cumsum(self._size[:, 0] - self._size[:, 1])
        self._reserved_bytes = allocator.reserved_bytes
        self._tasks_a_sample = max(1, program.rate // _SAMPLES_A_SECOND)

    def add(self, records: Records, tasks: Spans) -> None:
        rows, is_free = np.nonzero(self._size[tasks.places])
        address, size = self._address[tasks.places[rows], is_free], self._size[tasks.places[rows], is_free]
        if tasks.first == 0:
            rows, is_free = np.insert(rows, 0, 0), np.insert(is_free, 0, 0)
            address, size = np.insert(address, 0, _FIRST_ADDRESS), np.insert(size, 0, _WEIGHT_BYTES)
        records.tables["memory_event"] = table(
            MEMORY_EVENT,
            time_ns=np.where(is_free, tasks.end_ns[rows], tasks.start_ns[rows]),
            op=_OPS.take(is_free),
            address=address,
            size=size,
            origin=_repeated("RT", len(rows)),
            purpose=_repeated("DEFAULT", len(rows)),
            owner=_repeated(NA, len(rows)),
            midway=np.zeros(len(rows), bool),
            order=rows.astype("u4"),
        )
        rows = np.flatnonzero(tasks.numbers % self._tasks_a_sample == 0)
        records.tables["memory_sample"] = table(
            MEMORY_SAMPLE,
            time_ns=tasks.end_ns[rows],
            component=_repeated("PTA", len(rows)),
            allocated_bytes=self._allocated_after[tasks.places[rows]],
            reserved_bytes=np.full(len(rows), self._reserved_bytes),
            capacity_bytes=np.full(len(rows), _CAPACITY_BYTES),
            order=rows.astype("u4"),
        )


def _repeated(text: str, count: int) -> pa.Array:
    return pa.repeat(pa.scalar(text, pa.large_string()), count)
