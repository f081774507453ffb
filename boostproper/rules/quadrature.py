"""Vectorized fixed-node quadrature. SciPy's adaptive routines are scalar or much slower."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, roots_legendre

_MAX_LOG_ODDS = 746  # The absolute log-odds of the smallest positive float64.
_PANELS_PER_UNIT = 16
_NODES, _NODE_WEIGHTS = roots_legendre(7)


def integrate_unit_interval(integrand: Callable[[float, float], np.ndarray]) -> np.ndarray:
    """Integrate `integrand(x, 1 - x)` over [0, 1] by tanh-sinh quadrature, which tolerates endpoint singularities."""
    step = 1 / 8
    t = np.arange(-3.25, 3.3, step)
    nodes, complements = expit(np.pi * np.sinh(t)), expit(-np.pi * np.sinh(t))
    weights = step * np.pi * np.cosh(t) * nodes * complements
    return np.sum(
        [weight * integrand(x, complement) for weight, x, complement in zip(weights, nodes, complements, strict=True)],
        axis=0,
    )


class CumulativeIntegral:
    """The integral of exp(log_density) from -inf to a given log-odds. The tails must be exponential."""

    def __init__(self, log_density: Callable[[np.ndarray], np.ndarray]) -> None:
        self.log_density = log_density
        self.knots = (
            np.arange(-_MAX_LOG_ODDS * _PANELS_PER_UNIT, _MAX_LOG_ODDS * _PANELS_PER_UNIT + 1) / _PANELS_PER_UNIT
        )
        with np.errstate(all="ignore"):
            panels = self._integrate_panels(self.knots[:-1], self.knots[1:])
            self.knot_values = np.cumsum(np.concatenate([[self._integrate_tail(-_MAX_LOG_ODDS)], panels]))
            self.total = self.knot_values[-1] + self._integrate_tail(_MAX_LOG_ODDS)

    def __call__(self, log_odds: np.ndarray) -> np.ndarray:
        clipped = np.clip(log_odds, -_MAX_LOG_ODDS, _MAX_LOG_ODDS)
        knot_index = np.floor((clipped + _MAX_LOG_ODDS) * _PANELS_PER_UNIT).astype(int)
        integral = self.knot_values[knot_index] + self._integrate_panels(self.knots[knot_index], clipped)
        return np.where(np.isinf(log_odds), np.where(log_odds > 0, self.total, 0), integral)

    def _integrate_panels(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        middle = (low + high) / 2
        half_width = (high - low) / 2
        samples = (
            w * np.exp(self.log_density(middle + half_width * x)) for x, w in zip(_NODES, _NODE_WEIGHTS, strict=True)
        )
        return half_width * sum(samples)

    def _integrate_tail(self, edge: float) -> float:
        inner, outer = self.log_density(np.array([edge / 2, edge]))
        decay = (inner - outer) / abs(edge / 2)
        return np.exp(outer) / decay if decay > 1e-12 else np.inf
