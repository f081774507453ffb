"""Calibration statistics and confidence intervals for one segment of rows."""

from typing import NamedTuple

import numpy as np
from scipy.special import betainc, betaincinv, expit, logit, ndtri

from boostproper.diagnostics.forecasts import ForecastSample

_CHUNK_ROWS = 1 << 14  # Temporary arrays of this many rows fit in the CPU cache.
# The approximate log-odds of the largest float64 below 1. Clipping to it makes both tails symmetric.
_MAX_LOG_ODDS = 36.0


class IntervalEstimate(NamedTuple):
    value: float = np.nan
    low: float = np.nan
    high: float = np.nan


class WeightSemantics(NamedTuple):
    """How sample weights affect variances.

    If `are_trials` is true, a weight is a number of independent trials. Otherwise each row is one trial. `event_factor`
    is the mean weight of positive rows divided by that of negative rows, which accounts for sampling by label.
    """

    are_trials: bool
    event_factor: float = 1.0

    @classmethod
    def from_sample(cls, forecasts: ForecastSample) -> WeightSemantics:
        y, _, weight = forecasts
        if weight is None or not forecasts.has_hard_labels:
            return cls(True)
        return cls(False, float(weight[y > 0].mean() / weight[y < 1].mean()) if np.ptp(y) else 1.0)

    def compute_expected_variance(self, sample: ForecastSample, influence: np.ndarray | float = 1.0) -> float:
        """Return the variance of Σ weight·influence·y if `sample.p` are the true probabilities."""
        y, p, weight = sample
        factor = 1 if self.are_trials else weight * ((1 - p) * self.event_factor + p) / self.event_factor**y
        return float((weight * np.square(influence)) @ (p * (1 - p) * factor))

    def estimate_variance(self, fitted: ForecastSample, influence: np.ndarray | float = 1.0) -> float:
        """Estimate the variance of Σ weight·influence·y from the `fitted` probabilities.

        Unless weights are trial counts, take the larger of the model-based and residual-based estimates. The latter is
        consistent for any weights, but too low in small samples with a few large weights.
        """
        y, p, weight = fitted
        assert weight is not None
        expected = self.compute_expected_variance(fitted, influence)
        return expected if self.are_trials else max(expected, float(np.sum((weight * influence * (y - p)) ** 2)))


class Segment:
    """Calibration statistics of binary forecasts, with intervals at confidence `level`."""

    def __init__(self, forecasts: ForecastSample, weight_semantics: WeightSemantics, level: float) -> None:
        self.y, self.p, weight = forecasts
        self.weight = np.ones(len(self.y)) if weight is None else weight
        self.weight_semantics = weight_semantics
        self.tail_probability = (1 - level) / 2
        self.total_weight = self.weight.sum()
        self.events = self.weight @ self.y
        self.expected = self.weight @ self.p
        self.rate = min(self.events / self.total_weight, 1.0)

        # Forecasts of exactly 0 or 1 have infinite log-odds, so the regressions exclude them.
        self.interior_rows = slice(None) if self.p.min() > 0 and self.p.max() < 1 else (self.p > 0) & (self.p < 1)
        self.recalibrated = self.p.copy()
        log_odds = logit(self.p[self.interior_rows]).clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
        y = self.y[self.interior_rows]
        positive_log_odds, negative_log_odds = log_odds[y > 0], log_odds[y < 1]
        self.intercept = self.slope = IntervalEstimate()
        self.is_fitted = bool(len(positive_log_odds) and len(negative_log_odds))
        if self.is_fitted:
            self.intercept = self._estimate_coefficient(log_odds, np.ones((1, len(y))), 0)
            # If the classes are separable, the maximum-likelihood slope is infinite.
            if positive_log_odds.min() < negative_log_odds.max() and negative_log_odds.min() < positive_log_odds.max():
                self.slope = self._estimate_coefficient(
                    log_odds, np.stack([np.ones(len(y)), log_odds - log_odds.mean()]), 1
                )

    def estimate_ratio(self) -> tuple[IntervalEstimate, float]:
        """Return the ratio of observed to expected events, and the two-sided p-value for a ratio of 1.

        The interval and the p-value use the Jeffreys posterior.
        """
        effective_size = self._compute_effective_size()
        shape = (effective_size * self.rate + 0.5, effective_size * (1 - self.rate) + 0.5)
        expected_rate = self.expected / self.total_weight
        bounds = betaincinv(*shape, [self.tail_probability, 1 - self.tail_probability])
        lower_tail = betainc(*shape, min(expected_rate, 1))
        upper_tail = betainc(*shape[::-1], max(1 - expected_rate, 0))
        if self.rate == 0:  # With no events, the lower bound is 0.
            bounds[0], lower_tail = 0, 1
        if self.rate == 1:
            bounds[1], upper_tail = 1, 1
        p_value = min(2 * min(lower_tail, upper_tail), 1.0)
        with np.errstate(all="ignore"):
            return IntervalEstimate(*np.array([self.rate, *bounds]) / expected_rate), p_value

    def _compute_effective_size(self) -> float:
        """Return the size of a binomial sample whose event rate has the same variance as that of this segment."""
        y, p, weight = self.y, self.p, self.weight
        weight_semantics = self.weight_semantics
        if not self.is_fitted:
            return float(self.total_weight if weight_semantics.are_trials else self.total_weight**2 / (weight @ weight))
        mean_forecast = min(max(self.expected / self.total_weight, 1e-100), 1 - 1e-16)
        observed_variance = weight_semantics.estimate_variance(ForecastSample(y, self.recalibrated, weight))
        if not weight_semantics.are_trials:  # With sampling by label, the expected event count is also random.
            observed_variance = max(
                observed_variance, float(np.sum((weight * (y - self.rate / mean_forecast * p)) ** 2))
            )
        # Use the larger variance: both a fit to few events and overconfident forecasts underestimate it.
        forecast_variance = weight_semantics.compute_expected_variance(ForecastSample(y, p, weight)) / (
            mean_forecast * (1 - mean_forecast)
        )
        return float(
            self.total_weight**2 / max(observed_variance / max(self.rate * (1 - self.rate), 1e-100), forecast_variance)
        )

    def _estimate_coefficient(
        self, log_odds: np.ndarray, design: np.ndarray, calibrated_value: float
    ) -> IntervalEstimate:
        """Fit a logistic regression on `design` with `log_odds` as the offset, and update `recalibrated`.

        Return the last coefficient plus `calibrated_value`, with its Wald interval.
        """
        y, weight = self.y[self.interior_rows], self.weight[self.interior_rows]
        coefficients, inverse_hessian = _fit_logistic_regression(y, weight, log_odds, design)
        self.recalibrated[self.interior_rows] = p = expit(log_odds + coefficients @ design)
        variance = self.weight_semantics.estimate_variance(ForecastSample(y, p, weight), inverse_hessian[-1] @ design)
        half_width = -ndtri(self.tail_probability) * variance**0.5
        value = calibrated_value + coefficients[-1]
        return IntervalEstimate(value, value - half_width, value + half_width)


def _fit_logistic_regression(
    y: np.ndarray, weight: np.ndarray, offset: np.ndarray, design: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Minimize log loss by a trust-region Newton method. Return the coefficients and the inverse hessian."""

    def compute_derivatives(coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        descent = np.zeros(len(design))
        hessian = np.zeros((len(design), len(design)))
        for start in range(0, len(y), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            x, w = design[:, rows], weight[rows]
            p = expit(offset[rows] + coefficients @ x)
            descent += x @ (w * (y[rows] - p))
            hessian += (x * (w * p * (1 - p))) @ x.T
        return descent, hessian

    coefficients = np.zeros(len(design))
    trust_radius = 2.0
    extremes = design[:, [offset.argmin(), offset.argmax()]]
    descent, hessian = compute_derivatives(coefficients)
    for _ in range(200):
        inverse_hessian = np.linalg.pinv(hessian, hermitian=True)
        step = inverse_hessian @ descent
        if (step_size := abs(step @ extremes).max()) < 1e-3:  # Convergence is quadratic.
            return coefficients + step, inverse_hessian
        step_fraction = min(1.0, trust_radius / step_size)
        next_derivatives = compute_derivatives(coefficients + step_fraction * step)
        # The quadratic model is adequate for steps up to 1 in log-odds. Reject a longer step if it overshoots.
        if step_fraction * step_size > 1 and step @ next_derivatives[0] < -0.1 * (step @ descent):
            trust_radius = step_fraction * step_size / 4
        else:
            coefficients = coefficients + step_fraction * step
            descent, hessian = next_derivatives
            trust_radius *= 2
    return coefficients, inverse_hessian
