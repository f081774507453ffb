"""Interleaved timing. On a noisy machine, only the ratio of adjacent runs is reproducible."""

import time
from collections.abc import Callable, Mapping

import numpy as np


class InterleavedTimer:
    """Calls each function once as a warm-up, and then times the functions in rotating order.

    It continues until both `min_repetitions` and `min_seconds` are reached.
    """

    def __init__(
        self, functions: Mapping[str, Callable[[], object]], min_repetitions: int = 7, min_seconds: float = 0.4
    ) -> None:
        # Freeing one large block raises glibc's mmap threshold, so NumPy's temporaries cause no page faults.
        np.empty(31 << 20, np.uint8)
        for function in functions.values():
            function()
        names = list(functions)
        self.durations: dict[str, list[float]] = {name: [] for name in names}
        deadline = time.perf_counter() + min_seconds
        while len(self.durations[names[0]]) < min_repetitions or time.perf_counter() < deadline:
            for name in names:
                start = time.perf_counter()
                functions[name]()
                self.durations[name].append(time.perf_counter() - start)
            names.append(names.pop(0))

    def get_seconds(self, name: str) -> float:
        return float(np.median(self.durations[name]))

    def get_ratio(self, name: str, baseline: str) -> float:
        """Returns the median over the repetitions of the duration of `name` divided by that of `baseline`."""
        return float(np.median(np.divide(self.durations[name], self.durations[baseline])))


class IterationTimer:
    """Times one fit from the construction of the timer, with a timestamp after every round."""

    def __init__(self) -> None:
        self.timestamps: list[float] = []
        self.total_seconds = 0.0
        self._start = time.perf_counter()

    def record_round(self, _environment: object = None) -> None:
        self.timestamps.append(time.perf_counter() - self._start)

    def stop(self) -> None:
        self.total_seconds = time.perf_counter() - self._start

    def estimate_seconds(self, round_counts: np.ndarray, model_round_count: int) -> np.ndarray:
        """Estimates the durations of fits that stop after `round_counts` rounds.

        Each includes a proportional part of the time spent finalizing the model of `model_round_count` rounds.
        """
        round_counts = round_counts.clip(max=model_round_count)
        finalization = (self.total_seconds - self.timestamps[-1]) * round_counts / model_round_count
        return np.take(self.timestamps, round_counts - 1, mode="clip") + finalization
