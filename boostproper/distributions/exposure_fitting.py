"""Fits an `ExposureOffset` before the trees are trained."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import betaln, softmax, xlogy

from boostproper.data.split import DataSplit
from boostproper.data.splitting import take_rows
from boostproper.distributions.bins import Bins
from boostproper.distributions.exposure import ExposureOffset

# The pilot is a small model with the booster's Poisson objective. Both boosters accept these names.
PILOT_PARAMS = {"max_depth": 3, "learning_rate": 0.3, "min_child_weight": 20}
PILOT_ROUNDS = 50
_MAX_PILOT_ROWS = 30_000
_SIZE_RANGE = 1e-3, 1e3
# How far the pilot may lower mean / size. With large counts, the trees converge slowly from the true, lower value.
_MAX_DISPERSION_DECREASE = 6
_GROUP_COUNT = 128
_MAX_ITERATIONS = 200

type Pilot = Callable[[DataSplit], np.ndarray]  # Trains on the rows, and returns its predictions for them.


def fit_exposure_offset(bins: Bins, rows: DataSplit, run_pilot: Pilot) -> ExposureOffset:
    """`rows` has counts as `y`, and validated weights and exposures."""
    weight = np.ones(len(rows.y)) if rows.weight is None else rows.weight / rows.weight[rows.weight > 0].mean()
    bin_index, slopes = bins.encode(rows.y), bins.clip_outliers().centers
    indices = np.flatnonzero(weight)
    sample = np.random.default_rng(0).choice(indices, min(len(indices), _MAX_PILOT_ROWS), replace=False)
    sample_rows = take_rows(DataSplit(rows.X, slopes[bin_index], weight, exposure=rows.exposure), sample)
    half_saturation = _fit_half_saturation(sample_rows, run_pilot)

    exposure = rows.exposure[indices]
    frequencies, group_exposure = _compute_frequencies(bin_index[indices], len(slopes), exposure, weight[indices])
    intercepts = _fit_intercepts(frequencies, np.outer(-np.log1p(half_saturation / group_exposure), slopes))
    return ExposureOffset(intercepts, slopes, half_saturation, exposure.min(), exposure.max())


def _fit_half_saturation(rows: DataSplit, run_pilot: Pilot) -> float:
    """Return size / rate. Differences between rows are not overdispersion, so a pilot model first explains them."""
    counts, weight, exposure = rows.y, rows.weight, rows.exposure
    is_held_out = np.arange(len(counts)) % 2 == 0
    if not (weight * counts)[~is_held_out].any():
        return _SIZE_RANGE[1] * exposure.max()
    mean_rate = weight @ counts / (weight @ exposure)
    means = mean_rate * exposure
    # Each weight is an expected count, so that `min_child_weight` is too, in any unit of exposure.
    relative_rate = run_pilot(DataSplit(rows.X, counts / means, weight * means * ~is_held_out)).astype(float)
    pilot_means = relative_rate * means
    typical_rate = mean_rate * np.exp(np.average(np.log(relative_rate), weights=weight * pilot_means))
    conditional = typical_rate / _fit_size(counts[is_held_out], pilot_means[is_held_out], weight[is_held_out])
    marginal = mean_rate / _fit_size(counts, means, weight)
    typical_exposure = np.average(exposure, weights=weight * exposure)
    return 1 / np.clip(conditional, marginal - _MAX_DISPERSION_DECREASE / typical_exposure, marginal)


def _fit_size(counts: np.ndarray, means: np.ndarray, weight: np.ndarray) -> float:
    """Return the maximum-likelihood size of negative binomial `counts` with the given `means`."""
    values, value_index = np.unique(counts, return_inverse=True)
    value_weights = np.bincount(value_index, weight)

    def compute_loss(log_size: float) -> float:
        size = np.exp(log_size)
        row_losses = size * np.log1p(means / size) + xlogy(counts, 1 + size / means)
        return weight @ row_losses + value_weights @ (betaln(size, values + 1) + np.log(size + values))

    return np.exp(minimize_scalar(compute_loss, bounds=np.log(_SIZE_RANGE), options={"xatol": 0.02}).x)


def _compute_frequencies(
    bin_index: np.ndarray, bin_count: int, exposure: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Group the rows by exposure. Return the joint frequencies of groups and bins, and each group's mean exposure."""
    log_ratio = np.log(exposure / exposure.min())
    group = (log_ratio * ((_GROUP_COUNT - 1) / (log_ratio.max() or 1))).astype(int)
    table = np.bincount(group * bin_count + bin_index, weight, _GROUP_COUNT * bin_count).reshape(_GROUP_COUNT, -1)
    exposure_sums = np.bincount(group, exposure * weight, _GROUP_COUNT)
    table = table[exposure_sums > 0]
    return table / table.sum(), exposure_sums[exposure_sums > 0] / table.sum(axis=1)


def _fit_intercepts(frequencies: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Iterative proportional fitting, until the expected frequency of each bin is the observed one."""
    group_frequencies, observed = frequencies.sum(axis=1), frequencies.sum(axis=0) + 1e-9
    intercepts = np.log(observed) - offsets.max(axis=0)
    for _ in range(_MAX_ITERATIONS):
        step = np.log(observed / (group_frequencies @ softmax(offsets + intercepts, axis=1) + 1e-300))
        intercepts += step
        if abs(step).max() < 1e-3:
            break
    return intercepts
