"""Times calls in turn, so that clocks and heat treat them alike."""

import statistics
import time
from collections.abc import Callable, Sequence
from functools import cache

import torch

from .records import Timing

SECONDS_EACH = {"cuda": 0.02, "cpu": 0.5}
FEWEST_ROUNDS, MOST_ROUNDS = 5, 21
FIRST_HOLD, LONGEST_HOLD = 100_000, 6_400_000  # GPU cycles
SETTLE_SECONDS = 0.02  # OpenMP's threads spin for some 15 ms after a call, on cores that the next one needs

Call = Callable[[], object]


@cache
def _cache_sweeper() -> torch.Tensor:
    return torch.zeros(
        torch.cuda.get_device_properties(0).L2_cache_size, device="cuda"
    )  # four times its size


class GpuTimer:
    """Times a call between two events, from a cold L2.

    The GPU is held back until the whole call is queued, so that the time is the GPU's and not Python's. A
    sample counts only if the GPU was still held then. A call that waits for the GPU can never be ahead of it,
    and is marked.
    """

    def __init__(self, call: Call) -> None:
        self.call, self.hold, self.waits = call, FIRST_HOLD, False

    def sample(self) -> Callable[[], float]:
        """Queues one call. The result gives its seconds."""
        while True:
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            torch.cuda._sleep(self.hold)
            _cache_sweeper().sum()  # reading leaves no dirty lines for the call to write back
            start.record()
            self.call()
            end.record()
            if self.waits or not start.query():
                break
            self.waits = self.hold >= LONGEST_HOLD
            self.hold = 0 if self.waits else 4 * self.hold

        def seconds() -> float:
            end.synchronize()
            return float(start.elapsed_time(end)) / 1e3

        return seconds


class CpuTimer:
    waits = False

    def __init__(self, call: Call) -> None:
        self.call = call

    def sample(self) -> Callable[[], float]:
        time.sleep(SETTLE_SECONDS)
        self.call()  # wakes its own threads
        start = time.perf_counter()
        self.call()
        seconds = time.perf_counter() - start
        return lambda: seconds


def time_in_turn(calls: Sequence[Call], device: str = "cuda") -> list[Timing]:
    for call in calls:
        call()  # loads modules, and lets a peer choose its algorithm
    timers = [GpuTimer(call) if device == "cuda" else CpuTimer(call) for call in calls]
    slowest = max(timer.sample()() for timer in timers)
    rounds = min(max(int(SECONDS_EACH[device] / slowest), FEWEST_ROUNDS), MOST_ROUNDS)
    samples: dict[object, list[Callable[[], float]]] = {timer: [] for timer in timers}
    for turn in range(rounds):
        for timer in reversed(timers) if turn % 2 else timers:
            samples[timer].append(timer.sample())
    return [summarise([seconds() for seconds in samples[timer]], timer.waits) for timer in timers]


def summarise(seconds: Sequence[float], waits: bool = False) -> Timing:
    low, median, high = statistics.quantiles(seconds, n=4, method="inclusive")
    return Timing(median, (high - low) / median, waits)
