"""Timing utilities. Runs are interleaved, since only the ratios of adjacent runs are reliable on a noisy machine."""

import gc
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np


def iterate_round_robin[T](
    items: Sequence[T], min_repetitions: int, min_seconds: float, first_index: int = 0
) -> Iterator[T]:
    """Yield all `items` repeatedly until both minimums are reached. Each repetition starts one item later."""
    # Freeing one large block raises glibc's mmap threshold, so NumPy's temporaries cause no page faults.
    np.empty(31 << 20, np.uint8)
    deadline = time.perf_counter() + min_seconds
    repetition = 0
    while repetition < min_repetitions or time.perf_counter() < deadline:
        start = (first_index + repetition) % len(items)
        yield from items[start:]
        yield from items[:start]
        repetition += 1


@contextmanager
def disable_garbage_collection() -> Iterator[None]:
    """As in `timeit`: a full collection can take as long as a small fit, and would be charged to an arbitrary one."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class IterationTimer:
    """A round callback that records the seconds from its construction to the end of each round of one fit.

    `synchronize` waits for a GPU's pending work.
    """

    def __init__(self, synchronize: Callable[[], None] = lambda: None) -> None:
        synchronize()
        self._synchronize = synchronize
        self.timestamps: list[float] = []
        self.total_seconds = 0.0
        self._start_time = time.perf_counter()

    def __call__(self, _: object) -> None:
        self._synchronize()
        self.timestamps.append(time.perf_counter() - self._start_time)

    def stop(self) -> None:
        self._synchronize()
        self.total_seconds = time.perf_counter() - self._start_time

    def estimate_seconds(self, round_counts: np.ndarray, model_round_count: int) -> np.ndarray:
        """Estimate the duration of a fit for each of `round_counts`, with a proportional share of finalization time."""
        round_counts = round_counts.clip(max=model_round_count)
        finalization_seconds = (self.total_seconds - self.timestamps[-1]) * round_counts / model_round_count
        return np.take(self.timestamps, round_counts - 1, mode="clip") + finalization_seconds
