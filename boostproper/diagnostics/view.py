"""Selection of the scale and limits of a probability axis."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from boostproper.diagnostics.forecasts import ForecastGroups

SCALES = ("auto", "linear", "logit")
_MAX_TRIMMED_ROWS = 10
_MIN_PROBABILITY = 1e-9


def select_scale(p: np.ndarray, weight: np.ndarray | None = None) -> str:
    """Return "logit" if most of the weight has `p` below 0.1 or above 0.9, otherwise "linear"."""
    is_mostly_extreme = np.average((p < 0.1) | (p > 0.9), weights=weight) > 0.5
    return "logit" if is_mostly_extreme and np.any((p > 0) & (p < 1)) else "linear"


class AxisView(NamedTuple):
    """The scale and limits of a probability axis."""

    scale: str
    low: float
    high: float

    @classmethod
    def from_groups(cls, ties: ForecastGroups, row_count: int, scale: str) -> AxisView:
        """Choose limits that exclude up to _MAX_TRIMMED_ROWS rows at each end.

        On the logit scale, they also exclude tails with neither expected nor observed events.
        """
        mean_row_weight = ties.weight.sum() / row_count

        def find_lower_limit(p: np.ndarray, weight: np.ndarray, events: np.ndarray) -> float:
            index = np.searchsorted(weight.cumsum(), min(_MAX_TRIMMED_ROWS, row_count / 50) * mean_row_weight)
            if scale == "logit":
                first_event_index = min(np.searchsorted(x.cumsum(), mean_row_weight / 2) for x in (weight * p, events))
                index = max(
                    index, first_event_index if first_event_index < len(p) else 0, np.searchsorted(p, 0, "right")
                )
            return float(p[min(index, len(p) - 1)])

        low = find_lower_limit(*ties)
        high = 1 - find_lower_limit(1 - ties.p[::-1], ties.weight[::-1], (ties.weight - ties.events)[::-1])
        if scale == "linear":
            return cls(scale, 0.0, min(1.0, max(high, 1e-12) * 1.25))
        low, high = np.sort(logit(np.clip([low, high], _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)))
        padding = max(0.2, 1 - (high - low) / 2)
        return cls(scale, float(expit(low - padding)), float(expit(high + padding)))

    def make_grid(self, count: int) -> np.ndarray:
        """Return `count` probabilities between the limits, equally spaced on the axis scale."""
        if self.scale == "linear":
            return np.linspace(self.low, self.high, count)
        return expit(np.linspace(logit(self.low), logit(self.high), count))

    def extend_limits(self, *values: float) -> AxisView:
        """Return a copy whose limits include `values`, except those too close to 0 or 1 for the logit scale."""
        finite_values = [
            x for x in values if self.scale == "linear" or _MIN_PROBABILITY / 10 < x < 1 - _MIN_PROBABILITY / 10
        ]
        return self._replace(low=min([self.low, *finite_values]), high=max([self.high, *finite_values]))
