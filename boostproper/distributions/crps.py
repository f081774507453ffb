"""The CRPS of a forecast over bins, as a training metric and as a scoring rule."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from boostproper import validation
from boostproper.compute.backend import ComputeBackend, WeightedLabels
from boostproper.compute.cpu import STANDALONE_BACKEND
from boostproper.distributions.bins import Bins
from boostproper.rules.base import Rule
from boostproper.rules.distances import from_distances
from boostproper.tasks.targets import Targets

BINNED_CRPS_NAME = "binned_crps"


def compute_scale(bins: Bins) -> float:
    """Return a power of two near the range of `bins`. Dividing by it prevents overflow, and is exact."""
    return 2.0 ** int(np.frexp(bins.edges[-1] - bins.edges[0])[1])


def compute_bin_terms(bins: Bins, y: np.ndarray, scale: float, origin: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """Return the four per-bin arguments of `compute_crps` as rows, and its `integer_correction` for each y."""
    widths = bins.widths / scale
    step = bins.has_integer_support / scale
    inverse_width = np.divide(1, widths, out=np.zeros_like(widths), where=widths > 1e-30)
    within_bin_term = (widths - step * step * inverse_width) / 6
    # Between two integers, the distance from a draw is linear in y.
    integer_correction = ((y % 1 - 0.5) * step) ** 2 if bins.has_integer_support else np.zeros_like(y)
    return np.array([(bins.centers - origin) / scale, widths / 2, inverse_width, within_bin_term]), integer_correction


def make_binned_rule(bins: Bins) -> Rule:
    """Return the CRPS with forecasts and outcomes at the bin centers: the RPS, weighted by the centers' spacing."""
    centers = bins.clip_outliers().centers
    distances = abs(centers - centers[:, None])
    return from_distances(distances if distances.any() else 1 - np.eye(len(distances)), BINNED_CRPS_NAME)


@dataclass(frozen=True)
class Crps:
    """The CRPS as a training metric, computed on the target values rather than on their bins.

    The forecast is clipped to the range of the inliers, so that a few outliers cannot decide early stopping.
    """

    bins: Bins
    name = "crps"

    def bind(
        self, y: np.ndarray, targets: Targets, compute: ComputeBackend = STANDALONE_BACKEND
    ) -> Callable[[np.ndarray, float, np.ndarray], float]:
        """Return the mean CRPS on the target values `y`, as a function of (margin, slope, intercept)."""
        bins = self.bins.clip_outliers()
        # The kernel computes in float32, so it gets the values centered and scaled.
        scale = compute_scale(bins)
        origin = float(np.median(bins.edges))
        clipped_y = y.clip(bins.edges[0], bins.edges[-1])
        clipping_loss = float(np.average(abs(y - clipped_y), weights=targets.weight))
        bin_terms, integer_correction = (
            array.astype(np.float32) for array in compute_bin_terms(bins, clipped_y, scale, origin)
        )
        labels = WeightedLabels(((clipped_y - origin) / scale).astype(np.float32), targets.weight, 1 / targets.total)
        kernel = compute.bind_crps(labels, integer_correction, bin_terms)

        def compute_mean_crps(margin: np.ndarray, slope: float, intercept: np.ndarray) -> float:
            loss = kernel(margin, float(slope), intercept)[0]
            if loss != loss:
                validation.validate_margins(margin)
            return max(loss, 0) * scale + clipping_loss

        return compute_mean_crps
