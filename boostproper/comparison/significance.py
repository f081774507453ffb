"""A paired significance test of the differences between several models' losses on the same rows."""

from typing import Any

import numpy as np
from scipy import stats

from boostproper.rules.base import Rule
from boostproper.simd.sums import sum_excluding_self

CONFIDENCE_LEVEL = 0.95
_MAX_UNITS = 2000
_DRAW_COUNT = 4000
_MAX_SAMPLED_CELLS = 20_000


class PairedTest:
    """A sign-flip permutation test over all pairs of models. `losses` has shape (model_count, row_count).

    Rows with the same index in `clusters` may be dependent, so they are resampled together. `fold_indices` identifies
    the fit that made each row's forecast: if the standard error between folds exceeds that between clusters, it is
    used instead. A difference within about twice `min_standard_errors` is never significant.

    `is_better[i, j]` is whether model i has a significantly lower loss than model j.
    """

    def __init__(
        self,
        losses: np.ndarray,
        weight: np.ndarray,
        clusters: np.ndarray,
        fold_indices: np.ndarray | None,
        min_standard_errors: np.ndarray,
        random_state: Any,
    ) -> None:
        rng = np.random.default_rng(random_state)
        weight = weight / weight.sum()
        weighted_losses = losses * weight
        self.mean_losses = weighted_losses.sum(axis=1)

        # Merging independent clusters at random loses little power, and bounds the cost of resampling.
        units = rng.permutation(clusters.max() + 1)[clusters] % _MAX_UNITS
        differences, self.standard_errors, self.unit_count = _compute_pairwise_differences(
            weighted_losses, weight, units
        )
        inflation = np.ones_like(self.standard_errors)
        if fold_indices is not None and fold_indices.max() > 0:
            _, fold_errors, fold_count = _compute_pairwise_differences(weighted_losses, weight, fold_indices)
            # A few folds often underestimate their variance, so the test counts one fold fewer.
            correction = (fold_count / max(fold_count - 1, 1)) ** 0.5
            inflation = np.fmax(1, _divide_or_zero(fold_errors, self.standard_errors) * correction)
            self.standard_errors = np.maximum(self.standard_errors, fold_errors)

        # Under the null hypothesis, each unit's difference has a random sign. Taking the maximum statistic over all
        # pairs corrects for the number of models and for their correlation.
        norms = np.sqrt(np.sum(differences**2, axis=2))
        self.are_identical = norms <= 1e-6 * np.minimum.outer(self.mean_losses, self.mean_losses) / self.unit_count**0.5
        norms[self.are_identical] = np.inf
        flipped_sums = rng.choice([-1.0, 1.0], (_DRAW_COUNT, self.unit_count)) @ differences[:, 0].T
        null_statistics = _divide_or_zero(flipped_sums[:, :, None] - flipped_sums[:, None, :], norms).max(axis=(1, 2))
        critical_value = np.quantile(null_statistics, CONFIDENCE_LEVEL, method="higher") * (1 + 1e-9)
        total_differences = differences.sum(axis=2)
        statistics = _divide_or_zero(total_differences, norms) / inflation
        min_differences = stats.norm.ppf((1 + CONFIDENCE_LEVEL) / 2) * min_standard_errors
        self.is_better = (critical_value < statistics.T) & (abs(total_differences) > min_differences)

    def estimate_difference(self, model_index: int, baseline_index: int) -> tuple[float, float, float]:
        """Return the model's mean loss minus the baseline's, and the bounds of its uncorrected confidence interval."""
        if model_index == baseline_index:
            return 0.0, 0.0, 0.0
        difference = float(self.mean_losses[model_index]) - float(self.mean_losses[baseline_index])
        if self.unit_count < 2:
            return difference, np.nan, np.nan
        quantile = stats.t.ppf((1 + CONFIDENCE_LEVEL) / 2, self.unit_count - 1)
        half_width = quantile * self.standard_errors[model_index, baseline_index]
        return difference, difference - half_width, difference + half_width


def compute_null_standard_errors(rule: Rule, forecasts: list[np.ndarray], weight: np.ndarray) -> np.ndarray:
    """Return `compute_standard_errors` for class probabilities under `rule`."""
    column_count = forecasts[0][0].size
    indices = sample_row_indices(weight, _MAX_SAMPLED_CELLS // column_count)
    samples = np.array([forecast[indices].T for forecast in forecasts])
    if column_count == 1:
        losses = np.array([[rule.loss(y, sample) for y in (0, 1)] for sample in samples])
        p = np.stack([1 - samples, samples], 1)
    else:
        with np.errstate(all="ignore"):
            losses = np.array([rule.unit * rule.class_losses(sample, sum_excluding_self(sample)) for sample in samples])
        p = samples
    return compute_standard_errors(p, losses, weight)


def sample_row_indices(weight: np.ndarray, max_count: int) -> np.ndarray:
    """Return a systematic sample of at most `max_count` rows, with probabilities proportional to `weight` squared."""
    cumulative_squares = np.cumsum(weight**2)
    sample_size = min(4 * len(weight), max_count)
    return np.searchsorted(cumulative_squares, cumulative_squares[-1] * (np.arange(sample_size) + 0.5) / sample_size)


def compute_standard_errors(p: np.ndarray, losses: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return each pair's standard error if the true probabilities were where both forecasts have equal expected loss.

    With few events, the observed differences underestimate the variance, since they omit the large losses of events
    that did not occur. `p` and `losses` are indexed by model, possible outcome, and row of `sample_row_indices`.
    """
    variances = []
    for model_losses, model_p in zip(losses, p, strict=True):
        differences = model_losses - losses
        model_gain = abs(np.sum(model_p * differences, axis=1))
        other_gain = abs(np.sum(p * differences, axis=1))
        null_p = p + _divide_or_zero(other_gain, model_gain + other_gain)[:, None] * (model_p - p)
        variances.append(np.sum(null_p * differences**2, axis=1).mean(axis=1))
    return np.sqrt(np.array(variances) * (weight @ weight)) / weight.sum()


def _compute_pairwise_differences(
    weighted_losses: np.ndarray, weight: np.ndarray, units: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the differences by (model, model, unit), the standard errors of their totals, and the unit count."""
    unit_weights = np.bincount(units, weight)
    sums = np.array([np.bincount(units, model_losses) for model_losses in weighted_losses])[:, unit_weights > 0]
    unit_weights = unit_weights[unit_weights > 0]
    unit_count = len(unit_weights)
    differences = sums[:, None] - sums[None]
    sum_of_squares = np.sum((differences - differences.sum(axis=2, keepdims=True) * unit_weights) ** 2, axis=2)
    return differences, np.sqrt(sum_of_squares * unit_count / max(unit_count - 1, 1)), unit_count


def _divide_or_zero(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0)
