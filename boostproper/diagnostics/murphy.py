"""The Murphy diagram: mean decision cost as a function of the threshold."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from boostproper import validation
from boostproper.diagnostics import plots
from boostproper.diagnostics.forecasts import ForecastGroups, ForecastSample
from boostproper.plotting import Axes, get_axes


@dataclass(frozen=True, eq=False)
class Murphy:
    """The result of `murphy`.

    Attributes
    ----------
    thresholds : ndarray of shape (m,)
        Decision thresholds.
    cost : ndarray of shape (m,)
        The mean cost of predicting the positive class when the forecast exceeds the threshold.
    """

    thresholds: np.ndarray
    cost: np.ndarray

    def plot(self, ax: Axes | None = None, label: str | None = None) -> Axes:
        """Plot the cost against the threshold.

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
        return plots.plot_murphy(get_axes(ax), self, label)


def murphy(
    y: ArrayLike,
    p: ArrayLike,
    sample_weight: ArrayLike | None = None,
    *,
    pos_label: Any = None,
    thresholds: ArrayLike | None = None,
) -> Murphy:
    """Compute the mean decision cost at each threshold.

    At threshold t, a false positive costs t and a false negative costs 1 - t. Multiclass costs are summed one-vs-rest.
    A binary rule's score is the integral of this curve times the rule's weight function, so a model whose curve is
    lower everywhere is better under every proper rule.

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
    thresholds : array-like of shape (m,), optional
        Values in [0, 1]. The default is a grid with step 0.001, refined near 0 and 1.

    Returns
    -------
    Murphy

    Examples
    --------
    >>> murphy([0, 1], [0.3, 0.6], thresholds=[0.2, 0.5, 0.7]).cost
    array([0.1 , 0.  , 0.15])
    """
    if thresholds is None:
        tail_thresholds = np.geomspace(1e-6, 1e-2, 200)
        thresholds = np.unique(np.concatenate([tail_thresholds, np.arange(1001) / 1000, 1 - tail_thresholds]))
    threshold_values = validation.validate_probabilities(np.ravel(thresholds), "thresholds", hint="")
    cost = np.zeros(len(threshold_values))
    for binary in ForecastSample.from_inputs(y, p, sample_weight, pos_label).iterate_one_vs_rest():
        ties = ForecastGroups.from_ties(binary)
        negative_group_count = np.searchsorted(ties.p, threshold_values, "right")
        false_negatives = np.append(0, ties.events.cumsum())[negative_group_count]
        false_positives = np.append((ties.weight - ties.events)[::-1].cumsum()[::-1], 0)[negative_group_count]
        cost += (threshold_values * false_positives + (1 - threshold_values) * false_negatives) / ties.weight.sum()
    return Murphy(threshold_values, cost)
