"""Confidence intervals and tests for the sum of a numeric target, with one array element per segment."""

from typing import NamedTuple

import numpy as np
from scipy.optimize.elementwise import find_root
from scipy.special import gammainc, gammaincc, gammaincinv, ndtr, ndtri

_ROUNDING_ERROR = 1e-12  # Relative to a sum. It keeps the variance of exactly predicted targets positive.
_TINY = 1e-300  # Replaces a count or a dispersion of 0, for which the formulas are undefined.


class Totals(NamedTuple):
    """The weighted sums of the outcomes and of the forecasts' means, and two estimates of the former's variance."""

    actual: np.ndarray
    expected: np.ndarray
    forecast_variance: np.ndarray
    residual_variance: np.ndarray


class TotalEstimate(NamedTuple):
    """Confidence bounds for the true mean of `actual`, and the two-sided p-value for its equality to `expected`."""

    low: np.ndarray
    high: np.ndarray
    p_value: np.ndarray


def estimate_signed_total(totals: Totals, level: float) -> TotalEstimate:
    """Use a normal approximation, with the larger of the two variances."""
    variance = np.maximum(totals.forecast_variance, totals.residual_variance)
    standard_error = np.maximum(np.sqrt(variance), _ROUNDING_ERROR * abs(totals.actual))
    half_width = ndtri((1 + level) / 2) * standard_error
    p_value = 2 * ndtr(-abs(totals.actual - totals.expected) / standard_error)
    return TotalEstimate(totals.actual - half_width, totals.actual + half_width, p_value)


def estimate_non_negative_total(totals: Totals, capped: Totals, level: float) -> TotalEstimate:
    """Treat the sum as a multiple of a Poisson count with the same variance, and invert the mid-p test.

    In `capped`, the forecasts are capped at the largest outcome. A heavy tail inflates the variance without making a
    small sum more probable, so the capped forecasts give a tighter upper bound.
    """
    count, expected_count, dispersion = _convert_to_counts(totals)
    capped_count, capped_expected_count, capped_dispersion = _convert_to_counts(capped)
    upper_quantile = (1 + level) / 2
    low = np.where(totals.actual > 0, _find_poisson_mean(count, 1 - upper_quantile) * dispersion, 0)
    high = np.fmin(
        _find_poisson_mean(count, upper_quantile) * dispersion,
        _find_poisson_mean(capped_count, upper_quantile) * capped_dispersion * (totals.expected / capped.expected),
    )
    lower_tail = np.fmin(
        _compute_lower_tail(expected_count, count), _compute_lower_tail(capped_expected_count, capped_count)
    )
    return TotalEstimate(low, high, 2 * np.minimum(lower_tail, _compute_upper_tail(expected_count, count)))


def _convert_to_counts(totals: Totals) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `actual` and `expected` divided by the dispersion (variance over mean), and the dispersion."""
    # Use the larger estimate: the residuals omit large outcomes that did not occur, and forecasts can be too narrow.
    dispersion = np.fmax(totals.forecast_variance / totals.expected, totals.residual_variance / totals.actual)
    dispersion = np.fmax(dispersion, _ROUNDING_ERROR * totals.expected + _TINY)
    return np.maximum(totals.actual / dispersion, _TINY), totals.expected / dispersion, dispersion


def _compute_upper_tail(mean: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Return P(N > count) + P(N = count) / 2 for N ~ Poisson(mean), extended to fractional counts."""
    return (gammainc(count, mean) + gammainc(count + 1, mean)) / 2


def _compute_lower_tail(mean: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Return the complement of `_compute_upper_tail`, without cancellation."""
    return (gammaincc(count, mean) + gammaincc(count + 1, mean)) / 2


def _find_poisson_mean(count: np.ndarray, upper_tail: float) -> np.ndarray:
    """Return the mean at which `_compute_upper_tail` equals `upper_tail`."""
    return find_root(
        lambda mean, count: _compute_upper_tail(mean, count) - upper_tail,
        (np.zeros_like(count), gammaincinv(count + 2, upper_tail)),
        args=(count,),
        tolerances={"xatol": 1e-12},
    ).x
