"""Clipping for forecasts that were rounded to exactly 0 or 1."""

import numpy as np
from numpy.typing import ArrayLike

from boostproper import validation
from boostproper.rules.base import Rule


def clip_probabilities(rule: Rule, p: ArrayLike) -> np.ndarray:
    """Clip `p` to [eps, 1 - eps], with the machine epsilon of its dtype, if the loss of `rule` is unbounded."""
    dtype = np.asarray(p).dtype
    forecast = validation.validate_probabilities(p)
    if np.isfinite(rule.for_two_classes.loss([0, 1], [1, 0])).all():
        return forecast
    epsilon = float(np.finfo(dtype if dtype.kind == "f" else float).eps)
    if forecast.ndim == 2:  # Keep the row sums within tolerance.
        epsilon = min(epsilon, validation.ROW_SUM_TOLERANCE / 2 / forecast.shape[1])
    return np.clip(forecast, epsilon, 1 - epsilon)
