"""When each device runs each kernel and collective.

All devices run the same steps in the same order, so times are matrices with a row for each device. They are
drawn in blocks that depend on the spec alone: how a caller slices time changes nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fleetprof.simulate.program import Ints
from fleetprof.simulate.run import Run

_TASKS_A_BLOCK = 200_000


@dataclass(frozen=True)
class Spans:
    """Consecutive tasks or collectives of one device."""

    # How many came before.
    first: int
    # The slot of each task, or the segment of each collective.
    places: Ints
    start_ns: Ints
    end_ns: Ints

    def __len__(self) -> int:
        return len(self.places)

    @property
    def numbers(self) -> Ints:
        return np.arange(self.first, self.first + len(self))


class Queue:
    """The tasks, or the collectives, that are drawn and that some device has not yet reported."""

    def __init__(self, devices: int) -> None:
        self.first = 0
        self.places: Ints = np.empty(0, np.int64)
        self._start_ns = self._end_ns = np.empty((devices, 0), np.int64)
        self._taken = np.zeros(devices, np.int64)

    def extend(self, blocks: list[tuple[Ints, Ints, Ints]]) -> None:
        done = int(self._taken.min())
        held = (self.places[done:], self._start_ns[:, done:], self._end_ns[:, done:])
        self.places, self._start_ns, self._end_ns = map(np.hstack, zip(held, *blocks, strict=True))
        self.first += done
        self._taken -= done

    def take(self, device: int, until_ns: int) -> Spans:
        low, high = int(self._taken[device]), int(self._end_ns[device].searchsorted(until_ns, "right"))
        self._taken[device] = high
        start, end = self._start_ns[device, low:high], self._end_ns[device, low:high]
        return Spans(self.first + low, self.places[low:high], start, end)

    def next_start_ns(self, device: int) -> int:
        return int(self._start_ns[device, self._taken[device]])


class Timeline:
    def __init__(self, run: Run, start_ns: int) -> None:
        spec = run.spec
        self.tasks, self.collectives = Queue(spec.devices), Queue(spec.devices)
        self._program, self._noise = run.program, run.noise
        self._faults = run.faults if spec.faults else None
        self._host_firsts = np.arange(0, spec.devices, spec.devices_per_host)
        self._device_host = np.arange(spec.devices) // spec.devices_per_host
        self._blocks = self._blocks_of_segments(spec.devices, run.random)
        self._due_ns = self._drawn_ns = start_ns
        self._host_free_ns = np.full((len(self._host_firsts), 1), start_ns)

    def draw(self, until_ns: int) -> None:
        """Goes on until every device has a task and a collective that end later."""
        tasks, collectives = [], []
        while self._drawn_ns <= until_ns:
            more_tasks, more_collectives = self._draw_block(next(self._blocks))
            tasks.append(more_tasks)
            collectives.append(more_collectives)
        if tasks:
            self.tasks.extend(tasks)
            self.collectives.extend(collectives)

    def _draw_block(self, segments: Ints) -> tuple[tuple[Ints, Ints, Ints], tuple[Ints, Ints, Ints]]:
        program, hosts = self._program, self._device_host
        lengths, allowed = program.segment_length[segments], program.segment_ns[segments]
        firsts = np.cumsum(lengths) - lengths
        slots = np.arange(lengths.sum()) + np.repeat(program.segment_first[segments] - firsts, lengths)
        durations = self._noise.durations(program.slot_kernel[slots])
        lateness, starved = self._noise.lateness(allowed), np.zeros((1, 1), np.int64)
        if self._faults:
            due = max(self._due_ns, self._drawn_ns) + np.cumsum(allowed) - allowed
            slowness = self._faults.slowness(program.slot_kernel[slots], np.repeat(due, lengths))
            durations = (durations * slowness).astype(np.int64)
            starved = (self._faults.starvation(due) * allowed).astype(np.int64)

        # `running + offset` is when a task ends, counted from the beginning of its segment.
        running = np.cumsum(durations + program.gap_ns, axis=1)
        offset = lateness + starved - (running[:, firsts] - durations[:, firsts])
        # A device joins the collective half way and computes on. It ends after the last device has joined.
        # One that its host starves has no queue of work to overlap with, and joins last of all.
        finished = running[:, firsts + lengths - 1] + offset
        joined = np.where(starved, finished, running[:, firsts + (lengths - 1) // 2] + offset)
        exchanged = self._latest_on_host(joined) + self._noise.transfers(allowed, len(self._host_firsts))
        computed = self._latest_on_host(finished)
        begin = self._schedule(np.maximum(exchanged, computed), allowed)[hosts]

        task_end = running + np.repeat(begin + offset, lengths, axis=1)
        collective_end = begin + exchanged[hosts]
        self._drawn_ns = int(min(task_end[:, -1].min(), collective_end[:, -1].min()))
        return (slots, task_end - durations, task_end), (segments, begin + joined, collective_end)

    def _latest_on_host(self, times: Ints) -> Ints:
        return np.maximum.reduceat(times, self._host_firsts, axis=0)

    def _schedule(self, needed: Ints, allowed: Ints) -> Ints:
        """When each host begins each segment: once it is due, and the one before it is over."""
        due = self._due_ns + np.cumsum(allowed) - allowed
        spent = np.cumsum(needed, axis=1) - needed
        begin: Ints = spent + np.maximum.accumulate(np.maximum(due - spent, self._host_free_ns), axis=1)
        self._due_ns += int(allowed.sum())
        self._host_free_ns = begin[:, -1:] + needed[:, -1:]
        return begin

    def _blocks_of_segments(self, devices: int, random: np.random.Generator) -> Iterator[Ints]:
        """Endless rounds, each of which runs every step once, in an order of its own, then any repeats."""
        program = self._program
        a_block = max(1, int(_TASKS_A_BLOCK / devices / program.segment_length.mean()))
        while True:
            segments = np.argsort(random.permutation(program.steps)[program.segment_step], kind="stable")
            if self._faults:
                repeated = np.repeat(np.arange(program.steps), self._faults.step_repeats(self._drawn_ns) - 1)
                segments = np.hstack(
                    [segments, *(np.flatnonzero(program.segment_step == s) for s in repeated)]
                )
            for first in range(0, len(segments), a_block):
                yield segments[first : first + a_block]
