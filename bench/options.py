"""The options that every section receives."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import joblib

from bench.timing import InterleavedTimer


@dataclass(frozen=True)
class Options:
    data_directory: Path | None = None
    thread_count: int = 2
    is_smoke_test: bool = False

    def limit(self, count: int, smoke_test_count: int) -> int:
        return min(count, smoke_test_count) if self.is_smoke_test else count

    def time_functions(
        self, functions: Mapping[str, Callable[[], object]], min_repetitions: int, min_seconds: float
    ) -> InterleavedTimer:
        return InterleavedTimer(functions, self.limit(min_repetitions, 1), 0 if self.is_smoke_test else min_seconds)

    def time_function(self, function: Callable[[], object], min_seconds: float) -> float:
        """Returns the median duration of the calls that fill `min_seconds`, so a slower function is called once."""
        durations: list[float] = []
        while not durations or (sum(durations) < min_seconds and not self.is_smoke_test):
            start = time.perf_counter()
            function()
            durations.append(time.perf_counter() - start)
        return statistics.median(durations)

    def run_jobs[Key, Result](self, jobs: Mapping[Key, Callable[[], Result]]) -> dict[Key, Result]:
        """Runs single-threaded jobs in order, in `thread_count` processes."""
        parallel = joblib.Parallel(self.thread_count, batch_size=1, max_nbytes=None)
        return dict(zip(jobs, parallel(joblib.delayed(job)() for job in jobs.values()), strict=True))
