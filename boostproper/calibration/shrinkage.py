"""Estimates how far the segments' intercepts lie from the common one, by empirical Bayes.

A cell is one margin column of one segment. Its offset has mean 0, and either a variance that all regular cells share or
the variance of an outlier. A single variance would shrink one drifting segment among many too much.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betaln, expit, log_expit, logit

_VARIANCES = np.append(1e-6, 2.0 ** np.arange(-12, 3))  # The first stands for no difference between the segments.
_OUTLIER_VARIANCE = 1.0
_OUTLIER_FRACTIONS = np.array([1e-4, 1e-3, 0.01, 0.1, 0.3])
_MIN_EVIDENCE = 1.0  # In nats of marginal likelihood. Choosing the prior gains up to about this much on noise.
_MIN_PROBABILITY = 1e-3  # A rarer event is Poisson in effect, and would cost `betaln` its precision.


class CellStatistics(NamedTuple):
    """Sums over each cell's rows at the current `offset`, weighted in units of independent observations."""

    offset: np.ndarray
    residual: np.ndarray  # Σ (y − p)
    hessian: np.ndarray  # Σ p·(1 − p)
    mean_probability: np.ndarray  # Weighted by the rows' hessians.


def estimate_variances(cells: CellStatistics) -> np.ndarray | None:
    """Return each cell's prior variance, or None if the data do not show that the segments differ.

    A normal prior with that variance shrinks the cell as much as the most likely mixture does on average.
    """
    outlier_evidence = _compute_evidence(cells, _OUTLIER_VARIANCE)
    best_total, best_prior = _MIN_EVIDENCE, None
    for variance in _VARIANCES:
        evidence = _compute_evidence(cells, variance)
        for fraction in _OUTLIER_FRACTIONS:
            outlier_log_odds = logit(fraction) + outlier_evidence - evidence
            total = np.sum(np.log1p(-fraction) + evidence - log_expit(-outlier_log_odds))
            if total > best_total:
                best_total, best_prior = total, (variance, expit(outlier_log_odds))
    if best_prior is None:
        return None
    variance, outlier_probability = best_prior
    regular_weight = (1 - outlier_probability) / (1 + variance * cells.hessian)
    outlier_weight = outlier_probability / (1 + _OUTLIER_VARIANCE * cells.hessian)
    return (regular_weight * variance + outlier_weight * _OUTLIER_VARIANCE) / (regular_weight + outlier_weight)


def _compute_evidence(cells: CellStatistics, variance: float) -> np.ndarray:
    """Return each cell's log marginal likelihood, relative to an offset of 0.

    A cell is replaced by the binomial sample whose likelihood has the same first three derivatives, and the prior by
    the conjugate one with the same mode and curvature. A normal likelihood would overrate a few rare events.
    """
    p = np.clip(cells.mean_probability, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    trial_count = cells.hessian / (p * (1 - p))
    event_count = np.clip(trial_count * p + cells.residual, 0, trial_count)
    non_event_count = trial_count - event_count
    null_log_odds = logit(p) - cells.offset
    a, b = (1 + np.exp(null_log_odds)) / variance, (1 + np.exp(-null_log_odds)) / variance
    null_likelihood = event_count * log_expit(null_log_odds) + non_event_count * log_expit(-null_log_odds)
    return betaln(a + event_count, b + non_event_count) - betaln(a, b) - null_likelihood
