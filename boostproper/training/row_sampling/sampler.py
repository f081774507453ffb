"""Decides which rows the booster sees, and for how many rounds. docs/row-sampling.md describes the method."""

import math
from collections.abc import Callable

import numpy as np

from boostproper.kernels.sampling import (
    BUCKET_COUNT,
    BUCKET_SHIFT,
    FINITE_BUCKET_COUNT,
    draw_rows,
    summarize_importances,
)
from boostproper.tasks.targets import AllreduceSum
from boostproper.training.backend import Derivatives
from boostproper.training.row_sampling.sample import RowSample

# The budget is the variance that sampling adds to a sum of gradients, in multiples of the sum of their squares.
INITIAL_BUDGET = 2.0
MIN_BUDGET = 0.35
MAX_BUDGET = 4.0
MAX_BUDGET_GROWTH = 2.0
TARGET_EXCESS_GAIN = 0.15
MIN_SAMPLE_SIZE = 10_000
CHEAP_FRACTION = 0.1  # Below this, the passes over all rows dominate, so only `MIN_BUDGET` shrinks a sample further.
MAX_SAMPLE_FRACTION = 0.42  # A larger sample saves little time.
MIN_LIFETIME = 8  # In rounds.

_BUCKET_BOUNDS = (np.arange(1, FINITE_BUCKET_COUNT, dtype=np.uint32) << BUCKET_SHIFT).view(np.float32).astype(float)


class RowSampler:
    """`sample` is None while the booster gets all rows. In a distributed fit, all workers make the same decisions."""

    def __init__(self, rng: np.random.Generator, allreduce_sum: AllreduceSum, max_lifetime: int) -> None:
        self.sample: RowSample | None = None
        self._rng, self._allreduce_sum, self._max_lifetime = rng, allreduce_sum, max_lifetime
        self._budget = INITIAL_BUDGET
        self._next_draw_round: float = 0

    @property
    def row_indices(self) -> np.ndarray | None:
        return None if self.sample is None else self.sample.row_indices

    def expire_sample(self) -> None:
        self._next_draw_round = 0

    def select_rows(self, round_index: int, compute_norms: Callable[[], Derivatives]) -> bool:
        """Return whether `sample` was replaced. `compute_norms` gives each row's gradient and hessian magnitude."""
        if round_index < self._next_draw_round:
            return False
        if self.sample is not None:
            self._budget = update_budget(self._budget, self.sample.excess_gain)
        self.sample = self._draw_sample(*compute_norms())
        # The gradients change fastest in the first rounds.
        lifetime = min(max(round_index, MIN_LIFETIME), self._max_lifetime)
        self._next_draw_round = math.inf if self.sample is None else round_index + lifetime
        return True

    def _draw_sample(self, gradient: np.ndarray, hessian: np.ndarray) -> RowSample | None:
        importance = np.empty(len(gradient), np.float32)
        sums = np.zeros((BUCKET_COUNT, 4))
        summarize_importances(gradient, hessian, importance, sums)
        threshold = solve_threshold(self._allreduce_sum(sums), self._budget)
        if threshold is None:
            return None
        row_indices = np.empty(len(gradient), np.int32)
        count = draw_rows(importance, threshold, int(self._rng.integers(2**63)), row_indices)
        row_indices = row_indices[:count].copy()
        weight = np.maximum(np.float32(threshold) / importance[row_indices], 1)
        return RowSample(row_indices, weight, self._allreduce_sum)


def update_budget(budget: float, excess_gain: float) -> float:
    """The excess gain comes from the sample's noise, so it is about proportional to the budget."""
    factor = TARGET_EXCESS_GAIN / max(excess_gain, TARGET_EXCESS_GAIN / MAX_BUDGET_GROWTH)
    return min(max(budget * factor, MIN_BUDGET), MAX_BUDGET)


def solve_threshold(bucket_sums: np.ndarray, budget: float) -> float | None:
    """Return the importance from which on a row is always kept, or None if too many rows would be kept.

    `bucket_sums` is from `summarize_importances`.
    """
    count, importance, squared_gradient, ratio = bucket_sums[: len(_BUCKET_BOUNDS)].cumsum(axis=0).T
    variance = np.maximum.accumulate(_BUCKET_BOUNDS * ratio - squared_gradient)
    size = importance / _BUCKET_BOUNDS + count[-1] - count
    row_count = count[-1]
    allowed_variances = np.array([budget, MIN_BUDGET]) * squared_gradient[-1]
    by_budget, by_min_budget = np.interp(allowed_variances, variance, _BUCKET_BOUNDS)
    by_cheap_size, by_min_size = np.interp([-CHEAP_FRACTION * row_count, -MIN_SAMPLE_SIZE], -size, _BUCKET_BOUNDS)
    threshold = float(min(by_budget, max(by_cheap_size, by_min_budget), by_min_size))
    return threshold if np.interp(threshold, _BUCKET_BOUNDS, size) < MAX_SAMPLE_FRACTION * row_count else None
