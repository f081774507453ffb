"""One importance sample, and the derivatives that the booster gets for its rows."""

import math

import numpy as np

from boostproper.kernels.refitting import SUM_COPIES, sum_by_leaf
from boostproper.kernels.sampling import add_corrections, sum_magnitudes, weight_derivatives
from boostproper.tasks.targets import AllreduceSum
from boostproper.training.backend import Derivatives

# This share of the hessian is spread in proportion to |g|. Otherwise a region where the sample has only rare events,
# and none of the other rows, would show a huge gain.
GRADIENT_SHARE = 0.3
_MIN_DENOMINATOR = 1e-30


class RowSample:
    """Sorted `row_indices`, whose `weight` is one over their probability.

    Derivatives have the shape (rows,) or (rows, trees). Sums by leaf have the shape (trees, leaves, 3).
    """

    def __init__(self, row_indices: np.ndarray, weight: np.ndarray, allreduce_sum: AllreduceSum) -> None:
        self.row_indices, self.weight = row_indices, weight
        self._allreduce_sum = allreduce_sum
        self._sample_gain = self._full_gain = 0.0
        self._gradient = self._hessian = self._correction = np.empty((0, 0), np.float32)  # (trees, rows)

    @property
    def excess_gain(self) -> float:
        """The fraction by which the trees' gain on this sample has exceeded their gain on all rows."""
        return self._sample_gain / self._full_gain - 1 if self._full_gain > 0 else math.inf

    def weight_derivatives(self, gradient: np.ndarray, hessian: np.ndarray) -> Derivatives:
        """Return what the booster gets, given the derivatives of this sample's rows."""
        columns = list(zip(np.atleast_2d(gradient.T), np.atleast_2d(hessian.T), strict=True))
        if not len(self._gradient):
            self._gradient, self._hessian, self._correction = np.zeros((3, len(columns), len(gradient)), np.float32)
        sums = self._allreduce_sum(np.array([sum_magnitudes(g, h, self.weight)[:2] for g, h in columns]))
        for tree, ((g, h), (gradient_sum, hessian_sum)) in enumerate(zip(columns, sums.tolist(), strict=True)):
            factors = 1 - GRADIENT_SHARE, GRADIENT_SHARE * hessian_sum / max(gradient_sum, _MIN_DENOMINATOR)
            outputs = self._gradient[tree], self._hessian[tree]
            weight_derivatives(g, h, self.weight, self._correction[tree], *factors, *outputs)
        return self._gradient.T.reshape(gradient.shape), self._hessian.T.reshape(gradient.shape)

    def record_trees(self, leaf_index: np.ndarray, full_sums: np.ndarray, is_corrected: bool) -> None:
        """Compare the new trees' sums on this sample with `full_sums`. `leaf_index` has the shape (trees, all rows).

        With `is_corrected`, later gradients are shifted so that this round's sums would have agreed in every leaf.
        Leaves from all rows never absorb the sample's noise, so the booster would split on the same noise again.
        """
        leaf_index = leaf_index.take(self.row_indices, axis=1)
        sums = self._allreduce_sum(sum_leaves(self._gradient.T, self._hessian.T, leaf_index, full_sums.shape[1]))
        gradient, full_gradient, hessian = sums[..., 0], full_sums[..., 0], np.maximum(sums[..., 1], _MIN_DENOMINATOR)
        self._sample_gain += _compute_gain(gradient, hessian)
        self._full_gain += _compute_gain(full_gradient, hessian)
        if is_corrected:
            steps = ((full_gradient - gradient) / hessian).astype(np.float32)
            for arguments in zip(steps, leaf_index, self._hessian, self._correction, strict=True):
                add_corrections(*arguments)


def sum_leaves(gradient: np.ndarray, hessian: np.ndarray, leaf_index: np.ndarray, leaf_count: int) -> np.ndarray:
    """Return the sums of shape (trees, leaves, 3). Tree t gets column t of the derivatives."""
    sums = np.zeros((len(leaf_index), leaf_count, SUM_COPIES, 3))
    for arguments in zip(np.atleast_2d(gradient.T), np.atleast_2d(hessian.T), leaf_index, sums, strict=True):
        sum_by_leaf(*arguments)
    return sums.sum(axis=2)


def _compute_gain(gradient: np.ndarray, hessian: np.ndarray) -> float:
    """Return the trees' gain without regularization, from their sums of shape (trees, leaves)."""
    return float((gradient**2 / hessian).sum() - (gradient.sum(axis=1) ** 2 / hessian.sum(axis=1)).sum())
