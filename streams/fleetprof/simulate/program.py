"""Every step that a job can run, laid end to end as arrays. A *slot* is one kernel's place in them."""

from collections import defaultdict
from copy import copy
from dataclasses import replace
from math import ceil

import numpy as np
from numpy.typing import NDArray

from fleetprof.simulate.kernels import Kernel
from fleetprof.simulate.models import LAYERS, MODELS, Model, Segment
from fleetprof.simulate.spec import FleetSpec

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

# Shares of the time: kernels, and the gaps between them. The rest is waiting for the host and for peers.
_BUSY_SHARE, _GAP_SHARE = 0.74, 0.05
# Beyond this many token counts, the layers of one step differ, as they do in a mixture of experts.
_UNIFORM_STEPS = 8


class Program:
    def __init__(self, spec: FleetSpec) -> None:
        model = MODELS[spec.model]
        steps = _steps(model, model.sizes) if spec.signatures is None else _fit(model, spec.signatures)
        self.rate = spec.rate or model.rate
        self.segments = [segment for step in steps for segment in step]
        numbers = {kernel: number for number, kernel in enumerate(_time_by_kernel(steps))}
        self.kernels = list(numbers)
        self.steps = len(steps)

        # For each segment.
        self.segment_step = np.repeat(np.arange(len(steps)), [len(step) for step in steps])
        self.segment_length = np.array([len(segment.kernels) for segment in self.segments])
        self.segment_first = np.cumsum(self.segment_length) - self.segment_length
        # For each slot.
        self.slot_kernel = np.array([numbers[k] for segment in self.segments for k in segment.kernels])
        self.slot_step = np.repeat(self.segment_step, self.segment_length)

        # Estimates give the kernels their proportions, and the rate gives the scale.
        period_ns = 1e9 / self.rate
        estimates = np.array([kernel.duration_ns for kernel in self.kernels])
        self.kernel_ns: Floats = estimates * (_BUSY_SHARE * period_ns / estimates[self.slot_kernel].mean())
        self.gap_ns = round(_GAP_SHARE * period_ns)
        work = np.add.reduceat(self.kernel_ns[self.slot_kernel] + self.gap_ns, self.segment_first)
        self.segment_ns: Ints = np.rint(work / (_BUSY_SHARE + _GAP_SHARE)).astype(np.int64)

    def with_kernels(self, kernels: list[Kernel]) -> "Program":
        """The same steps and times, with other descriptions of the kernels."""
        changed = copy(self)
        changed.kernels = kernels
        return changed


def _steps(model: Model, sizes: int) -> list[list[Segment]]:
    counts = model.token_counts(sizes)
    a_step = min(LAYERS, ceil(sizes / _UNIFORM_STEPS))
    groups = [counts[first : first + a_step] for first in range(0, sizes, a_step)]
    return [model.step([group[layer % len(group)] for layer in range(LAYERS)]) for group in groups]


def _time_by_kernel(steps: list[list[Segment]]) -> dict[Kernel, float]:
    times: dict[Kernel, float] = defaultdict(float)
    for step in steps:
        for segment in step:
            for kernel in segment.kernels:
                times[kernel] += kernel.duration_ns
    return times


def _fit(model: Model, signatures: int) -> list[list[Segment]]:
    """Adds token counts until there are enough signatures, then leaves out the least of the surplus."""
    sizes = 1
    while len(times := _time_by_kernel(steps := _steps(model, sizes))) < signatures:
        sizes = ceil(sizes * signatures / len(times))
    by_time = sorted(times, key=times.__getitem__)
    # No segment may end up empty, and every op type stays while there is room.
    leading = {max(segment.kernels, key=times.__getitem__) for step in steps for segment in step}
    typical = set({kernel.op_type: kernel for kernel in by_time}.values())
    kept = set(sorted(by_time, key=lambda kernel: (kernel in leading, kernel in typical))[-signatures:])
    return [
        [replace(segment, kernels=tuple(k for k in segment.kernels if k in kept)) for segment in step]
        for step in steps
    ]
