"""How far durations stray from their estimates, in the proportions that real captures show."""

import numpy as np

from fleetprof.simulate.program import Floats, Ints, Program

# A signature above this share of device time is steadier than the rest. Pairs below are (such, others).
_MAJOR_SHARE = 0.01
_SHIFT_BETWEEN_RUNS = (0.01, 0.029)
_SPREAD_IN_A_RUN = (0.02, 0.04)
_SPREAD_BETWEEN_DEVICES = 0.004

_TAIL_CHANCE, _TAIL_INDEX, _TAIL_CAP = 0.004, 3, 6
_BIMODAL_EVERY, _SLOW_MODE_CHANCE, _SLOW_MODE_FACTOR = 13, 0.25, 1.3

# Shares of a segment's time: how late a device's host starts it, and a collective's own work.
_LATENESS, _TRANSFER = 0.025, 0.012
_LATENESS_SHIFT_BETWEEN_RUNS = 0.35


class Noise:
    """One run's luck. Results have a row for each device, or each host."""

    def __init__(self, program: Program, devices: int, random: np.random.Generator) -> None:
        self._random = random
        kernels = len(program.kernels)
        time = np.bincount(program.slot_kernel) * program.kernel_ns
        major = time > _MAJOR_SHARE * time.sum()
        # Student's t, so that a few signatures move much further than most.
        shift = np.where(major, *_SHIFT_BETWEEN_RUNS) * random.standard_t(5, kernels).clip(-6, 6)
        self._median_ns = program.kernel_ns * np.exp(shift)
        self._spread = np.where(major, *_SPREAD_IN_A_RUN)
        # Having two modes belongs to the kernel, not to the run.
        self._slow_chance = np.where(np.arange(1, kernels + 1) % _BIMODAL_EVERY, 0, _SLOW_MODE_CHANCE)
        self._device_factor = random.lognormal(0, _SPREAD_BETWEEN_DEVICES, (devices, 1))
        self._lateness = _LATENESS * np.exp(_LATENESS_SHIFT_BETWEEN_RUNS * np.clip(random.normal(), -2, 1.5))

    def medians(self) -> Floats:
        medians: Floats = self._device_factor * self._median_ns
        return medians

    def factors(self, kernels: Ints, rows: int) -> Floats:
        """Single executions, as multiples of their medians."""
        shape = (rows, len(kernels))
        factor: Floats = np.exp(self._random.standard_normal(shape) * self._spread[kernels])
        luck = self._random.random(shape)
        factor[luck < self._slow_chance[kernels]] *= _SLOW_MODE_FACTOR
        tail = luck > 1 - _TAIL_CHANCE
        factor[tail] *= np.minimum(1 + self._random.pareto(_TAIL_INDEX, tail.sum()), _TAIL_CAP)
        return factor

    def durations(self, kernels: Ints) -> Ints:
        factor = self.factors(kernels, len(self._device_factor))
        factor *= self._device_factor
        factor *= self._median_ns[kernels]
        return np.ceil(factor).astype(np.int64)

    def lateness(self, segment_ns: Ints) -> Ints:
        shape = (len(self._device_factor), len(segment_ns))
        return (self._random.exponential(self._lateness, shape) * segment_ns).astype(np.int64)

    def transfers(self, segment_ns: Ints, hosts: int) -> Ints:
        factor = self._random.lognormal(0, max(_SPREAD_IN_A_RUN), (hosts, len(segment_ns)))
        return np.ceil(_TRANSFER * factor * segment_ns).astype(np.int64)
