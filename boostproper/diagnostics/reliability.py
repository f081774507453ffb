"""The isotonic reliability curve."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import isotonic_regression

from boostproper.diagnostics import plots
from boostproper.diagnostics.forecasts import ForecastGroups, ForecastSample
from boostproper.diagnostics.view import SCALES, AxisView, select_scale
from boostproper.plotting import Axes, get_axes

_BAND_GROUP_COUNT = 2000  # More groups do not change the band, since isotonic blocks are much coarser.


@dataclass(frozen=True, eq=False)
class Reliability:
    """The result of `reliability` for two classes, or with `top_label=True`.

    Attributes
    ----------
    forecast, observed : ndarray of shape (m,)
        The knots of the piecewise linear curve: forecast values and their event rates.
    band_forecast, lower, upper : ndarray of shape (b,)
        The pointwise consistency band. At each `band_forecast`, the curve of calibrated forecasts is between `lower`
        and `upper` with probability `level`.
    level : float
        The coverage of the band.
    histogram : ndarray of shape (40,)
        The fraction of the total weight in each bin. The outer bins include forecasts outside `edges`.
    edges : ndarray of shape (41,)
        The bin edges, equally spaced on `scale`.
    scale : {"linear", "logit"}
        The axis scale of the plot.
    top_label : bool
        Whether `forecast` is the probability of the predicted class, and `observed` is the accuracy.
    """

    forecast: np.ndarray
    observed: np.ndarray
    band_forecast: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    level: float
    histogram: np.ndarray
    edges: np.ndarray
    scale: str = "linear"
    top_label: bool = False

    @property
    def view(self) -> AxisView:
        return AxisView(self.scale, self.edges[0], self.edges[-1])

    def plot(self, ax: Axes | None = None, label: str | None = None) -> Axes:
        """Plot the curve with its consistency band and histogram.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on, such as those of another curve. By default, a new figure is created.
        label : str, optional
            The legend label.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return plots.plot_reliability(get_axes(ax), self, label)


class ClassReliability(tuple[Reliability, ...]):
    """A tuple of one-vs-rest `Reliability` curves, one per class."""

    def plot(self, ax: Axes | None = None, labels: Iterable[object] | None = None) -> Axes:
        """Plot all curves on the same axes, with bands and histograms if there are at most five classes.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure is created.
        labels : iterable of length K, optional
            The legend labels.

        Returns
        -------
        matplotlib.axes.Axes
        """
        ax = get_axes(ax)
        for curve, label in zip(
            self, [f"class {k}" for k in range(len(self))] if labels is None else labels, strict=True
        ):
            plots.plot_reliability(ax, curve, str(label), is_detailed=len(self) <= 5)
        return ax


def reliability(
    y: ArrayLike,
    p: ArrayLike,
    sample_weight: ArrayLike | None = None,
    *,
    pos_label: Any = None,
    top_label: bool = False,
    level: float = 0.9,
    n_resamples: int = 200,
    scale: str = "auto",
    random_state: Any = 0,
) -> Any:
    """Estimate the event rate as a function of the forecast by isotonic regression, without binning.

    Parameters
    ----------
    y : array-like of shape (n,) or (n, K)
        Class labels, or soft labels.
    p : array-like of shape (n,) or (n, K)
        Forecasts: the probability of the positive class, or of each class in sorted label order.
    sample_weight : array-like of shape (n,), optional
        Non-negative row weights.
    pos_label : object, optional
        The positive class of binary labels.
    top_label : bool, default=False
        Whether to return one curve of the accuracy against each row's highest probability. If m classes tie for it,
        each counts as 1/m of the prediction.
    level : float, default=0.9
        The coverage of the consistency band, in (0, 1).
    n_resamples : int, default=200
        The number of samples for the band. With 0, the band is empty.
    scale : {"auto", "linear", "logit"}, default="auto"
        The axis scale. "auto" selects "logit" if most forecasts are below 0.1 or above 0.9.
    random_state : int, Generator or None, default=0
        The seed for resampling.

    Returns
    -------
    Reliability or ClassReliability
        One curve for two classes or with `top_label=True`, otherwise a tuple with one curve per class.

    Examples
    --------
    >>> curve = reliability([0, 1, 0, 1, 1], [0.1, 0.4, 0.5, 0.8, 0.9])
    >>> curve.forecast, curve.observed
    (array([0.1, 0.4, 0.5, 0.8, 0.9]), array([0. , 0.5, 0.5, 1. , 1. ]))
    >>> reliability([0, 1, 2], [[0.6, 0.3, 0.1], [0.6, 0.3, 0.1], [0.1, 0.1, 0.8]], top_label=True).observed
    array([0.5, 1. ])
    """
    if not (0 < level < 1 and n_resamples >= 0):
        raise ValueError(
            f"level must be in (0, 1) and n_resamples must be >= 0, got level={level!r} and n_resamples={n_resamples!r}"
        )
    if scale not in SCALES:
        raise ValueError(f"scale must be one of {SCALES}, got {scale!r}")
    rng = np.random.default_rng(random_state)
    forecasts = ForecastSample.from_inputs(y, p, sample_weight, pos_label)
    if top_label:
        return replace(_compute_curve(forecasts.reduce_to_top_label(), level, n_resamples, scale, rng), top_label=True)
    if forecasts.p.ndim == 1:
        return _compute_curve(forecasts, level, n_resamples, scale, rng)
    scale = select_scale(forecasts.p.ravel()) if scale == "auto" else scale  # All classes use the same axes.
    return ClassReliability(
        _compute_curve(binary, level, n_resamples, scale, rng) for binary in forecasts.iterate_one_vs_rest()
    )


def _compute_curve(
    forecasts: ForecastSample, level: float, resample_count: int, scale: str, rng: np.random.Generator
) -> Reliability:
    if forecasts.weight is not None:
        forecasts = forecasts.sort_by_forecast()  # _compute_band requires sorted rows.
    ties = ForecastGroups.from_ties(forecasts)
    starts = ties.find_isotonic_starts()
    knots = np.union1d(ties.p[starts], ties.p[np.append(starts[1:], len(ties.p)) - 1])
    view = AxisView.from_groups(ties, len(forecasts.p), select_scale(ties.p, ties.weight) if scale == "auto" else scale)
    edges = view.make_grid(41)
    cumulative_weight = np.append(0, ties.weight.cumsum())
    histogram = (
        np.diff(cumulative_weight[np.searchsorted(ties.p, edges[1:-1])], prepend=0, append=cumulative_weight[-1])
        / cumulative_weight[-1]
    )
    band_forecast, lower, upper = (
        _compute_band(ties, forecasts, view, level, resample_count, rng) if resample_count else (np.empty(0),) * 3
    )
    return Reliability(
        knots,
        ties.merge_groups(starts).get_rate_at(knots),
        band_forecast,
        lower,
        upper,
        level,
        histogram,
        edges,
        view.scale,
    )


def _compute_band(
    ties: ForecastGroups,
    forecasts: ForecastSample,
    view: AxisView,
    level: float,
    resample_count: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return forecasts and the pointwise lower and upper quantiles of curves fitted to labels drawn from `p`."""
    rank_starts = np.linspace(0, len(ties.p), _BAND_GROUP_COUNT, endpoint=False).astype(int)
    # Also cut at equal steps in p, so that a sparse range is not merged into one group.
    cuts = np.append(np.linspace(ties.p[0], ties.p[-1], 200), view.make_grid(200).clip(max=ties.p[-1]))
    starts = np.union1d(rank_starts, np.searchsorted(ties.p, cuts))
    groups = ForecastGroups(ties.p, ties.weight, ties.weight * ties.p).merge_groups(starts)
    squared_weight = groups.weight
    if forecasts.weight is not None:
        squared_weight = np.add.reduceat(forecasts.weight**2, np.searchsorted(forecasts.p, groups.p))
    effective_rows = np.maximum(np.round(groups.weight**2 / np.maximum(squared_weight, 1e-300)), 1).astype(int)
    rates = rng.binomial(effective_rows, groups.rate, (resample_count, len(starts))) / effective_rows
    curves = [isotonic_regression(rate, weights=groups.weight).x for rate in rates]
    lower, upper = np.quantile(curves, [(1 - level) / 2, (1 + level) / 2], axis=0)
    return groups.rate, lower, upper
