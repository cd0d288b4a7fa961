"""CANN's `mspti` as its documentation describes it. Tests and the benchmark put it in `sys.modules`."""

import enum
import threading
from dataclasses import dataclass
from typing import Any


class MsptiResult(enum.Enum):
    MSPTI_SUCCESS = 0
    MSPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED = 2
    MSPTI_ERROR_INNER = 999


class DataType(enum.Enum):
    FP16 = 3


@dataclass
class KernelData:
    start: int
    end: int
    name: str
    device_id: int = 0
    stream_id: int = 2
    type: str = "KERNEL_AICORE"
    correlation_id: int = 0


@dataclass
class CommunicationData:
    start: int
    end: int
    name: str = "hcom_allReduce_"
    device_id: int = 0
    stream_id: int = 4
    data_type: Any = DataType.FP16
    count: int = 1024
    alg_type: str = "RING"
    comm_name: str = "group_0"
    correlation_id: int = 0


class Library:
    """Records wait in its buffer until a flush, and then reach the callbacks one by one."""

    def __init__(self, start_result=MsptiResult.MSPTI_SUCCESS):
        self.start_result = start_result
        self.callbacks = {}
        self.buffer = []
        self.KernelMonitor = lambda: _Monitor(self, KernelData)
        self.CommunicationMonitor = lambda: _Monitor(self, CommunicationData)
        self._flushing = threading.Lock()

    def flush(self):
        with self._flushing:
            records = self.buffer[:]
            del self.buffer[: len(records)]
            for record in records:
                kind = CommunicationData if type(record) is CommunicationData else KernelData
                if callback := self.callbacks.get(kind):
                    callback(record)
        return MsptiResult.MSPTI_SUCCESS


class _Monitor:
    def __init__(self, library, kind):
        self._library, self._kind = library, kind

    def start(self, callback):
        if self._library.start_result is MsptiResult.MSPTI_SUCCESS:
            self._library.callbacks[self._kind] = callback
        return self._library.start_result

    def flush_all(self):
        return self._library.flush()

    def stop(self):
        self._library.flush()
        del self._library.callbacks[self._kind]
        return MsptiResult.MSPTI_SUCCESS
