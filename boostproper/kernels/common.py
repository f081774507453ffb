"""Constants and helper formulas that the kernels and the rules share."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from boostproper.simd.sums import Values

MAX_ABS_MARGIN = 40.0  # The binary kernels clip margins here, where q² is still a normal float32.
MAX_MARGIN_GAP = 60.0  # The multiclass kernels clip the gap to a row's largest margin here.
HESSIAN_FLOOR = 1e-31
LOSS_CAP = float(-np.log(1e-15))  # The maximum loss of a row in the boosters' log loss metrics.


class Derivatives(NamedTuple):
    """The gradient and two hessians in the margins, diagonal for K classes. The exact hessian is computed lazily."""

    gradient: Values
    fisher: Values
    exact: Callable[[], Values]


class RowDerivatives(NamedTuple):
    g: Values
    h: Values
    p: Values
    q: Values


def compute_residual(y: Values, p: Values, q: Values) -> Values:
    """Return p - y, without cancellation when p is close to 1."""
    return (1 - y) * p - y * q


def margin_to_position(margin: Values, slope: Values) -> Values:
    """Return a table coordinate that equals the log-odds near 0, and is logarithmic in large, unbounded margins."""
    half_log_odds = np.clip(abs(margin) * slope * 0.5, 0.0, float(np.sinh(MAX_ABS_MARGIN / 2)))
    magnitude = 2 * np.log(half_log_odds + np.sqrt(half_log_odds * half_log_odds + 1))
    return np.where(margin < 0, -magnitude, magnitude)


def position_to_margin(position: np.ndarray, slope: float) -> np.ndarray:
    return 2 * np.sinh(position / 2) / slope


def postprocess_derivatives(
    g: Values,
    h: Values,
    y: Values,
    p: Values,
    q: Values,
    weight: Values,
    log_loss_weight: Values,
    hessian_factor: Values,
    limit: Values,
) -> tuple[Values, Values]:
    """Add the log loss term, scale and floor the hessian, apply `weight`, and clip to `limit`. None skips a step."""
    if log_loss_weight is not None:
        g, h = g + log_loss_weight * compute_residual(y, p, q), h + log_loss_weight * p * q
    h = np.maximum(h * hessian_factor, HESSIAN_FLOOR)
    if weight is not None:
        g, h = g * weight, h * weight
    return (g, h) if limit is None else (np.clip(g, -limit, limit), np.minimum(h, limit * (hessian_factor * 0.5)))
