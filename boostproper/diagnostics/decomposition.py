"""Decomposition of a score into miscalibration, discrimination and uncertainty."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from boostproper.diagnostics import plots
from boostproper.diagnostics.forecasts import ForecastGroups, ForecastSample
from boostproper.plotting import Axes, get_axes
from boostproper.rules import registry
from boostproper.rules.base import Rule, compute_weighted_mean


@dataclass(frozen=True)
class Decomposition:
    """The result of `decompose`: score = miscalibration - discrimination + uncertainty.

    Attributes
    ----------
    rule : Rule
        The scoring rule.
    method : str
        The recalibration method.
    score : float
        The mean loss of the forecasts.
    miscalibration : float
        The decrease in mean loss from recalibration.
    discrimination : float
        The decrease in mean loss from the base rate to the recalibrated forecasts.
    uncertainty : float
        The mean loss of the base rate.
    noise : float or None
        The mean miscalibration under the null hypothesis that the forecasts are calibrated. None without resampling.
    p_value : float or None
        The probability of at least the observed miscalibration under that hypothesis. None without resampling.
    """

    rule: Rule
    method: str
    score: float
    miscalibration: float
    discrimination: float
    uncertainty: float
    noise: float | None = None
    p_value: float | None = None

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot a waterfall chart from the uncertainty to the score.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return plots.plot_waterfall(get_axes(ax), self)


def decompose(
    y: ArrayLike,
    p: ArrayLike,
    rule: registry.RuleLike = "brier",
    sample_weight: ArrayLike | None = None,
    *,
    pos_label: Any = None,
    n_resamples: int = 0,
    random_state: Any = 0,
) -> Decomposition:
    """Decompose the mean loss into miscalibration, discrimination and uncertainty.

    Binary forecasts are recalibrated by isotonic regression with pooled ties (the CORP method). Multiclass forecasts
    are recalibrated one-vs-rest, and each row is then normalized.

    Parameters
    ----------
    y : array-like of shape (n,) or (n, K)
        Class labels, or soft labels.
    p : array-like of shape (n,) or (n, K)
        Forecasts: the probability of the positive class, or of each class in sorted label order.
    rule : str or Rule, default="brier"
        The scoring rule.
    sample_weight : array-like of shape (n,), optional
        Non-negative row weights.
    pos_label : object, optional
        The positive class of binary labels.
    n_resamples : int, default=0
        The number of label samples drawn from `p` to compute `noise` and `p_value`. It must be 0 for soft labels.
    random_state : int, Generator or None, default=0
        The seed for resampling.

    Returns
    -------
    Decomposition

    Examples
    --------
    >>> parts = decompose([0, 0, 1, 1], [0.25, 0.25, 0.75, 0.75])
    >>> parts.score, parts.miscalibration, parts.discrimination, parts.uncertainty
    (0.0625, 0.0625, 0.25, 0.25)
    """
    rule = registry.rule(rule)
    forecasts = ForecastSample.from_inputs(y, p, sample_weight, pos_label, rule)
    score, recalibrated, uncertainty = _compute_scores(rule, forecasts)
    noise = p_value = None
    if n_resamples:
        if n_resamples < 0 or not forecasts.has_hard_labels:
            raise ValueError(f"n_resamples must be >= 0, and must be 0 if y has soft labels, got {n_resamples}")
        null_samples = _sample_null_miscalibration(rule, forecasts, n_resamples, np.random.default_rng(random_state))
        noise = float(null_samples.mean())
        p_value = float(1 + np.sum(null_samples >= (score - recalibrated) * (1 - 1e-9))) / (1 + n_resamples)
    method = "CORP" if forecasts.p.ndim == 1 else "one-vs-rest isotonic, normalised"
    return Decomposition(
        rule, method, score, score - recalibrated, uncertainty - recalibrated, uncertainty, noise, p_value
    )


def _compute_scores(rule: Rule, forecasts: ForecastSample) -> tuple[float, float, float]:
    """Return the mean losses of the forecasts, the recalibrated forecasts and the base rate."""
    y, p, weight = forecasts
    score = compute_weighted_mean(rule.loss(y, p), weight)
    blocks = [ForecastGroups.from_ties(binary).fit_isotonic() for binary in forecasts.iterate_one_vs_rest()]
    prior = np.minimum([block.events.sum() / block.weight.sum() for block in blocks], 1)
    if p.ndim == 1:
        # The forecast of a block is its event rate, so its mean loss is the entropy of that rate.
        recalibrated = compute_weighted_mean(rule.entropy(blocks[0].rate), blocks[0].weight)
    else:
        rates = np.column_stack([block.get_rate_at(column) for block, column in zip(blocks, p.T, strict=True)])
        recalibrated = compute_weighted_mean(rule.loss(y, rates / rates.sum(axis=1, keepdims=True)), weight)
    uncertainty = float(rule.entropy(prior if p.ndim == 1 else prior[None])[0])
    # The identity and the base rate are also recalibrations, so the minimum keeps both components non-negative.
    return score, min(recalibrated, score, uncertainty), uncertainty


def _sample_null_miscalibration(
    rule: Rule, forecasts: ForecastSample, resample_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Sample the miscalibration with labels drawn from the forecasts. A row bootstrap would overestimate it."""
    p = forecasts.p
    cumulative = p.cumsum(axis=1)[:, :-1] / p.sum(axis=1, keepdims=True) if p.ndim == 2 else (1 - p)[:, None]
    miscalibration = np.empty(resample_count)
    for index in range(resample_count):
        outcomes = np.sum(rng.random((len(p), 1)) >= cumulative, axis=1, dtype=float)
        score, recalibrated, _ = _compute_scores(rule, forecasts._replace(y=outcomes))
        miscalibration[index] = score - recalibrated
    return miscalibration
