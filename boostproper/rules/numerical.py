"""Numerical differentiation of user-defined functions with error estimates, and extrapolation of the results."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from boostproper.kernels.common import MAX_ABS_MARGIN

ArrayFunction = Callable[[np.ndarray], np.ndarray]

POINTS_PER_UNIT = 32
# The log-odds at which curves are stored.
GRID = np.arange(-MAX_ABS_MARGIN * POINTS_PER_UNIT, MAX_ABS_MARGIN * POINTS_PER_UNIT + 1) / POINTS_PER_UNIT
# Outside this range, 1 - p has too few significant digits, and user code often clips p.
SAMPLE_POINTS = GRID[abs(GRID) <= 15]

_OFFSETS = np.arange(-4, 5)
_STENCILS = np.linalg.inv(np.vander(_OFFSETS.astype(float), increasing=True)) * np.array([1, 1, 2] + [0] * 6)[:, None]


class Estimate(NamedTuple):
    value: np.ndarray
    error: np.ndarray


def differentiate(
    function: ArrayFunction, x: np.ndarray, first_factor: np.ndarray | float = 1.0, second_factor: float = 0.0
) -> Estimate:
    """Estimate first_factor·f'(x) + second_factor·f''(x) by central differences.

    Small steps amplify rounding error and large steps smooth over discontinuities. Each point therefore uses the step
    size with the lowest estimated error: the change on halving the step, plus the rounding error.
    """
    steps = 0.25 / 2.0 ** np.arange(20)[:, None]
    points = x + steps * _OFFSETS[:, None, None]
    with np.errstate(all="ignore"):
        values = function(points.ravel()).reshape(points.shape)
        first_difference, second_difference = np.einsum(
            "do,osx->dsx", _STENCILS[1:3], values - values[len(_OFFSETS) // 2]
        )
        estimates = first_factor * first_difference / steps + second_factor * second_difference / steps**2
        # Measure the rounding error, since cancellation, as in 1 - √(p² + q²), can make it exceed eps·|f|.
        roundoff_estimate = np.nan_to_num(abs(np.diff(values[:, -8:], n=len(_OFFSETS) - 1, axis=0))[0] / 100)
        rounding = np.maximum(abs(values).max(axis=0) * 2e-16, np.quantile(roundoff_estimate, 0.7, axis=0))
        noise = rounding * (abs(first_factor) / steps + 3 * second_factor / steps**2)
        errors = np.nan_to_num(abs(np.diff(estimates, axis=0)) + noise[:-1], nan=np.inf, posinf=np.inf)
    errors[(estimates[:-1] == 0) & (steps[:-1] < 1e-3)] = np.inf  # The step is too small to change the function value.
    best_index = errors.argmin(axis=0), np.arange(len(x))
    return Estimate(estimates[best_index], errors[best_index])


def compute_log_curve(sample_points: np.ndarray, estimate: Estimate, description: str) -> np.ndarray:
    """Return the logarithm, on all of GRID, of a positive function that was estimated at `sample_points`.

    Outside the range where `estimate` is accurate, the function is extrapolated as a power of p or q with a first-order
    correction. `description` names the function in error messages.
    """
    value, error = estimate
    with np.errstate(all="ignore"):
        relative_error = maximum_filter1d(np.where((value > 0) & (value < np.inf), error / value, np.inf), 9)
    accurate_indices = np.flatnonzero(relative_error < 1e-7)
    if len(accurate_indices) < POINTS_PER_UNIT:
        raise ValueError(
            f"{description} is zero, infinite or not smooth almost everywhere, so the rule has no gradient"
        )
    accurate_range = slice(accurate_indices[0], accurate_indices[-1] + 1)
    log_odds, value = sample_points[accurate_range], value[accurate_range]
    if not np.all(is_valid := (value > 0) & (value < np.inf)):
        p = 1 / (1 + np.exp(-log_odds[~is_valid][0]))
        raise ValueError(f"{description} must be positive and finite, got {value[~is_valid][0]:.3g} at p={p:.3g}")
    log_values = np.log(value)
    lower_tail = _extrapolate_tail(-log_odds[::-1], log_values[::-1], -GRID[log_odds[0] > GRID])
    return np.concatenate([lower_tail, log_values, _extrapolate_tail(log_odds, log_values, GRID[log_odds[-1] < GRID])])


def _extrapolate_tail(log_odds: np.ndarray, log_values: np.ndarray, tail_points: np.ndarray) -> np.ndarray:
    """Fit a + b·log_odds + c·ln p + d·q² to the last samples and evaluate it at `tail_points`.

    The first three terms are exact for beta rules.
    """

    def make_design_matrix(points: np.ndarray) -> np.ndarray:
        q = 1 / (1 + np.exp(points))
        return np.column_stack([np.ones_like(points), points, np.log1p(-q), q * q])

    fit_range = slice(-2 * POINTS_PER_UNIT, None)
    design = make_design_matrix(log_odds[fit_range])
    column_scale = abs(design).max(axis=0)
    coefficients = np.linalg.lstsq(design / column_scale, log_values[fit_range])[0] / column_scale
    # Round the exponent to a nearby multiple of 0.5, since it determines whether the limits at 0 and 1 are finite.
    if abs(coefficients[1] - (exponent := round(2 * coefficients[1]) / 2)) < 1e-4:
        free_columns = [0, 2, 3]
        coefficients[free_columns] = (
            np.linalg.lstsq(
                (design / column_scale)[:, free_columns], log_values[fit_range] - exponent * log_odds[fit_range]
            )[0]
            / column_scale[free_columns]
        )
        coefficients[1] = exponent
    return make_design_matrix(tail_points) @ coefficients + (log_values[-1] - design[-1] @ coefficients)
