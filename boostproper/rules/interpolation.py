"""Piecewise polynomial approximation of expensive float64 functions of the log-odds."""

from collections.abc import Callable

import numpy as np

_MAX_LOG_ODDS = 24
_CELLS_PER_UNIT = 32
_COEFFICIENT_COUNT = 8
_CELLS_PER_SIDE = _MAX_LOG_ODDS * _CELLS_PER_UNIT
_TOLERANCE = 1e-13
_NODES = np.polynomial.chebyshev.chebpts1(_COEFFICIENT_COUNT) / 2
_CHECK_POINTS = np.array([-0.5, 0, 0.5])  # The error of a Chebyshev interpolant has maxima at these offsets.


class PiecewisePolynomial:
    """Approximates `function` by one polynomial per cell, and calls it for out-of-range or inaccurate cells."""

    def __init__(self, function: Callable[[np.ndarray], np.ndarray]) -> None:
        self.function = function
        points = np.arange(-_CELLS_PER_SIDE, _CELLS_PER_SIDE + 1) + np.concatenate([_NODES, _CHECK_POINTS])[:, None]
        with np.errstate(all="ignore"):
            values = function(points.ravel() / _CELLS_PER_UNIT).reshape(points.shape)
            node_values, check_values = values[:_COEFFICIENT_COUNT], values[_COEFFICIENT_COUNT:]
            self.coefficients = np.linalg.solve(np.vander(_NODES), node_values)
            error = abs(np.vander(_CHECK_POINTS, _COEFFICIENT_COUNT) @ self.coefficients - check_values)
            self.is_accurate = np.all(error <= _TOLERANCE * abs(check_values), axis=0)
        self.is_accurate[[0, -1]] = False  # Out-of-range arguments are clipped into these two cells.

    def __call__(self, log_odds: np.ndarray) -> np.ndarray:
        position = np.clip(log_odds, -_MAX_LOG_ODDS, _MAX_LOG_ODDS) * _CELLS_PER_UNIT
        center = np.rint(position)
        cell = center.astype(np.intp) + _CELLS_PER_SIDE
        offset = position - center
        value = self.coefficients[0].take(cell)
        for coefficient in self.coefficients[1:]:
            value *= offset
            value += coefficient.take(cell)
        if np.any(needs_fallback := ~self.is_accurate.take(cell)):
            value[needs_fallback] = self.function(log_odds[needs_fallback])
        return value
