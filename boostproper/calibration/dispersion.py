"""Estimates the weight that counts as one independent observation in each segment.

Weights may be counts or importance weights, and rows may be duplicated. Read as counts, the last two would make noise
look like drift. Rows with equal margins form a group, so that counts give the same result as repeated rows.
"""

import numpy as np
from scipy import sparse


class DispersionEstimator:
    """`weight` is in units of one row. `x` and `fixed` are the two parts of the margins, of shape (rows, columns)."""

    def __init__(self, segments: np.ndarray, weight: np.ndarray, x: np.ndarray, fixed: np.ndarray) -> None:
        # Irrational coefficients give different rows different keys.
        keys = np.einsum("nk,k->n", x + np.e * fixed, np.log(np.arange(x.shape[1]) + 2)) + np.pi * segments
        _, first_rows, groups = np.unique(keys, return_index=True, return_inverse=True)
        self._group_segments = segments[first_rows]
        self._sum_by_group = create_sum_matrix(groups, weight)
        self._sum_by_segment = create_sum_matrix(self._group_segments, np.ones(len(first_rows)))

    def estimate(self, residual: np.ndarray, hessian: np.ndarray) -> np.ndarray:
        """Return the variance of each segment's residual sum, over its value for independent rows. It is at least 1.

        The groups' squared residuals estimate it, but they also contain the segment's drift. They are therefore used
        only to the extent that the residuals also vary within the segments.
        """
        residual_sum, nominal, hessian_sum = (self._sum_by_group @ term for term in (residual, residual**2, hessian))
        excess = residual_sum**2 - nominal
        fraction = hessian_sum / (self._get_segment_totals(hessian_sum) + np.finfo(float).tiny)

        def sum_centered(variance: np.ndarray) -> float:
            """Return the total that is left of the groups' `variance` after subtracting each segment's mean."""
            return np.sum((1 - 2 * fraction) * variance + fraction**2 * self._get_segment_totals(variance))

        centered_squares = np.sum((residual_sum - fraction * self._get_segment_totals(residual_sum)) ** 2)
        noise = 2 * np.sqrt(2 * np.sum(nominal**2))  # Two standard errors of that sum for independent rows.
        extent = np.clip((centered_squares - sum_centered(nominal) - noise) / max(sum_centered(excess), 1), 0, 1)
        excess, nominal = self._sum_by_segment @ (extent * excess), self._sum_by_segment @ nominal
        pooled = 1 + max(excess.sum(), 0) / (nominal.sum() + 1)  # A prior with the weight of about one event.
        return np.maximum((nominal + excess + pooled**2) / (nominal + pooled), 1)

    def _get_segment_totals(self, values: np.ndarray) -> np.ndarray:
        """Return for each group the sum of `values` over its segment."""
        return (self._sum_by_segment @ values).take(self._group_segments, axis=0)


def create_sum_matrix(groups: np.ndarray, weight: np.ndarray) -> sparse.csr_array:
    """Return the matrix that computes the weighted sum of each group's rows."""
    return sparse.csr_array((weight, (groups, np.arange(len(groups)))))
