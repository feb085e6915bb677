"""A timed loop in which every iteration's output is verified."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from gpuvet.agent.device import Device, Mark
from gpuvet.agent.digest import Output, add_digest, as_text
from gpuvet.agent.faults import Kernel
from gpuvet.agent.outcome import WrongAnswer
from gpuvet.agent.pacing import Window, paced, settled

WINDOW_SECONDS = 0.1
LONGEST_SETTLE_SECONDS = 1.5
MOST_PER_WINDOW = 4096


@dataclass(frozen=True)
class Job:
    kernel: Kernel
    digest: int
    """Of its verified output."""


@dataclass(frozen=True)
class _Queued:
    first: int
    digests: torch.Tensor
    start: Mark
    end: Mark
    copied: Mark


class TimedLoop(ABC):
    """Each iteration leaves a 64-bit number on the device, which the host checks a window later."""

    def __init__(self, device: Device, most_per_window: int = MOST_PER_WINDOW, warm_up: int = 2) -> None:
        self._device, self._most, self._warm_up = device, min(most_per_window, MOST_PER_WINDOW), warm_up
        self.iterations = 0

    def _make_ready(self, count: int) -> None:  # noqa: B027 (most loops need nothing)
        """Before a window of so many iterations, and outside its time."""

    def _mark(self) -> Mark:
        """A point between two iterations."""
        return self._device.mark()

    @abstractmethod
    def _issue(self, iteration: int, slot: torch.Tensor, progress: float) -> None: ...

    @abstractmethod
    def _verify(self, iteration: int, seen: int) -> None: ...

    def measure(self, duration: float, pulse: float | None = None) -> list[Window]:
        """The windows after the clocks have settled. Their time includes the digests."""
        self._finish(self._queue(self._warm_up, 0))
        rate = self._finish(self._queue(self._warm_up, 0)).rate
        count = max(1, min(round(rate * (pulse or min(WINDOW_SECONDS, duration / 4))), self._most))
        if pulse:
            with self._device.sampler.loaded():
                return list(self._pulses(count, duration, pulse))
        return self._sustain(count, duration)

    def _sustain(self, count: int, duration: float) -> list[Window]:
        # One window is always queued behind the one being read, so the device never waits for the host.
        ahead = self._queue(count, 0)
        rates: list[float] = []
        settle_by = time.monotonic() + (min(duration, LONGEST_SETTLE_SECONDS) if self._device.is_gpu else 0)
        while not rates or not (settled(rates) or time.monotonic() >= settle_by):
            behind, ahead = ahead, self._queue(count, 0)
            rates.append(self._finish(behind).rate)
        windows = []
        with self._device.sampler.loaded():
            for progress in paced(duration, at_least=2):
                behind, ahead = ahead, self._queue(count, progress)
                windows.append(self._finish(behind))
            windows.append(self._finish(ahead))
        return windows

    def _pulses(self, count: int, duration: float, rest: float) -> Iterator[Window]:
        for progress in paced(duration, at_least=2):
            time.sleep(rest)
            yield self._finish(self._queue(count, progress))

    def _queue(self, count: int, progress: float) -> _Queued:
        self._make_ready(count)
        first = self.iterations
        slots = torch.zeros(count, dtype=torch.int64, device=self._device.torch)
        start = self._mark()
        for index in range(count):
            self._issue(first + index, slots[index], progress)
        digests = slots.to("cpu", non_blocking=True)
        self.iterations += count
        return _Queued(first, digests, start, self._mark(), self._device.mark())

    def _finish(self, queued: _Queued) -> Window:
        seconds = queued.end.seconds_since(queued.start)
        queued.copied.wait()
        for iteration, seen in enumerate(queued.digests.tolist(), queued.first):
            self._verify(iteration, seen)
        return Window(len(queued.digests), seconds)


class VerifiedLoop(TimedLoop):
    """Runs the jobs in turn into one output, so a kernel that writes nothing leaves the wrong job's answer."""

    def __init__(self, device: Device, jobs: Sequence[Job], output: Output) -> None:
        super().__init__(device, warm_up=len(jobs))
        self._jobs, self._output = jobs, output

    def _issue(self, iteration: int, slot: torch.Tensor, progress: float) -> None:
        self._device.launch(self._jobs[iteration % len(self._jobs)].kernel, self._output.tensor, progress)
        add_digest(self._output.words, slot)

    def _verify(self, iteration: int, seen: int) -> None:
        if seen != (expected := self._jobs[iteration % len(self._jobs)].digest):
            raise WrongAnswer(
                f"the output of iteration {iteration + 1:,} differs from the verified one "
                f"(digest {as_text(seen)}, expected {as_text(expected)})",
                "digest of the verified output",
                facts={"iteration": iteration + 1},
            )
