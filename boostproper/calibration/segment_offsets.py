"""Fits an offset from the common intercept for each segment, jointly with the slope."""

import numpy as np
from scipy import optimize
from scipy.special import log_expit, log_softmax

from boostproper.calibration.dispersion import DispersionEstimator, create_sum_matrix
from boostproper.calibration.shrinkage import CellStatistics, estimate_variances
from boostproper.calibration.temperature import create_calibrator, get_unit_weight
from boostproper.calibration.transform import AffineTransform
from boostproper.distributions.bins import Bins
from boostproper.kernels.common import LOSS_CAP
from boostproper.tasks.targets import Targets

_INITIAL_VARIANCE = 0.25
_MAX_VARIANCE_UPDATES = 6
_GRADIENT_TOLERANCE = 1e-3  # In standard errors.


class SegmentOffsets:
    """The margins are fixed + slope·x + intercept + offsets[segment], for two classes or a softmax.

    The cost is `Calibrator`'s, plus a normal prior on each offset. Segment 0 holds the rows without a segment, and
    its offset is 0. Weights are in units of one row, and arrays have a column for each margin.
    """

    def __init__(
        self, targets: Targets, fixed: np.ndarray, x: np.ndarray, segments: np.ndarray, slope: float = 1.0
    ) -> None:
        self.task, self.segments = targets.task, segments
        self.fixed, self.x = (self.task.reduce_margins(margin).reshape(len(x), -1) for margin in (fixed, x))
        row_count, column_count = self.x.shape
        label = targets.label.reshape(row_count, -1).astype(float)
        self.y = label if label.shape == self.x.shape else label == np.arange(column_count)
        weight = np.ones(row_count) if targets.weight is None else targets.weight.astype(float)
        self.weight = weight / get_unit_weight(targets.weight)
        self.sum_by_segment = create_sum_matrix(segments, self.weight)
        self.slope, self.intercept = slope, np.zeros(column_count)
        self.offsets = np.zeros((segments.max() + 1, column_count))

    def fit(self) -> np.ndarray:
        """Alternate between the parameters and their prior variances. Return the offsets, which may all be 0."""
        dispersion_estimator = DispersionEstimator(self.segments, self.weight, self.x, self.fixed)
        variances = np.full(self.offsets[1:].shape, _INITIAL_VARIANCE)
        self.minimize(variances)
        for _ in range(_MAX_VARIANCE_UPDATES):
            _, residual, p = self._evaluate(self.slope, self.intercept, self.offsets)
            row_hessian = p * (1 - p)
            dispersion = dispersion_estimator.estimate(residual, row_hessian)[1:]
            residual_sum, hessian, moment = (
                self.sum_by_segment[1:] @ term for term in (residual, row_hessian, row_hessian * p)
            )
            mean_probability = np.divide(moment, hessian, out=np.zeros_like(moment), where=hessian > 0)
            cells = CellStatistics(self.offsets[1:], residual_sum / dispersion, hessian / dispersion, mean_probability)
            if (estimate := estimate_variances(cells)) is None:
                return np.zeros((len(self.offsets), self.task.columns))
            previous_offsets = self.offsets
            self.minimize(estimate / dispersion)
            if np.max((self.offsets - previous_offsets)[1:] ** 2 * cells.hessian) < 0.1**2:  # In standard errors.
                break
        return np.array([self.task.expand_intercept(offset) for offset in self.offsets])

    def minimize(self, variances: np.ndarray) -> None:
        """Update the parameters by L-BFGS, in coordinates in which the hessian is close to the identity."""
        p = self._evaluate(self.slope, self.intercept, self.offsets)[2]
        row_hessian = p * (1 - p)
        hessian = self.sum_by_segment @ row_hessian
        offset_scale = np.zeros_like(hessian)
        offset_scale[1:] = (hessian[1:] + 1 / variances) ** -0.5
        coupling = hessian * offset_scale**2  # The fraction of a change in the intercept that an offset would cancel.
        intercept_scale = (1 + np.sum(hessian * (1 - coupling), axis=0)) ** -0.5
        slope_scale = (1 + np.sum(self.weight @ (row_hessian * (self.slope * self.x) ** 2))) ** -0.5

        def get_parameters(point: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
            steps = point[1:].reshape(-1, len(self.intercept))
            intercept_step = intercept_scale * steps[0]
            offsets = self.offsets + offset_scale * steps[1:] - coupling * intercept_step
            return self.slope * np.exp(slope_scale * point[0]), self.intercept + intercept_step, offsets

        def compute_cost(point: np.ndarray) -> tuple[float, np.ndarray]:
            slope, intercept, offsets = get_parameters(point)
            loss, residual, _ = self._evaluate(slope, intercept, offsets)
            penalty = slope - np.log(slope) + (intercept @ intercept + np.sum(offsets[1:] ** 2 / variances)) / 2
            slope_gradient = slope - 1 - slope * np.einsum("n,nk,nk->", self.weight, residual, self.x)
            offset_gradient = -(self.sum_by_segment @ residual)
            intercept_gradient = intercept + offset_gradient.sum(axis=0)
            offset_gradient[1:] += offsets[1:] / variances
            intercept_gradient -= np.sum(coupling * offset_gradient, axis=0)
            gradients = (
                slope_scale * slope_gradient,
                intercept_scale * intercept_gradient,
                offset_scale * offset_gradient,
            )
            return loss + penalty, np.concatenate(gradients, axis=None)

        start = np.zeros(1 + self.intercept.size + self.offsets.size)
        options = {"gtol": _GRADIENT_TOLERANCE, "ftol": 0, "maxfun": 300}
        solution = optimize.minimize(compute_cost, start, method="L-BFGS-B", jac=True, options=options)
        self.slope, self.intercept, self.offsets = get_parameters(solution.x)

    def _evaluate(
        self, slope: float, intercept: np.ndarray, offsets: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the capped log loss, the residuals and the probabilities. A capped loss has no residual."""
        margin = (intercept + offsets).take(self.segments, axis=0) + self.fixed + slope * self.x
        if self.task.classes == 2:
            clipped = np.clip(margin, -LOSS_CAP, LOSS_CAP)
            log_p = log_expit(clipped)
            losses, p = (1 - self.y) * clipped - log_p, np.exp(log_p)
            residual = np.where(clipped == margin, self.y - p, 0)
        else:
            log_p = np.maximum(log_softmax(margin, axis=1), -LOSS_CAP)
            losses, p = -log_p * self.y, np.exp(log_p)
            active_y = np.where(log_p > -LOSS_CAP, self.y, 0)
            residual = active_y - active_y.sum(axis=1, keepdims=True) * p
        return np.einsum("n,nk->", self.weight, losses), residual, p


def calibrate_segments(
    targets: Targets,
    margin: np.ndarray,
    segments: np.ndarray,
    base: np.ndarray | None,
    start: np.ndarray,
    bins: Bins | None,
    by_class: bool,
) -> tuple[AffineTransform, np.ndarray]:
    """Return the common transform, and offsets of shape (segments, columns). Other names are as in `Calibrator`."""
    calibrator = create_calibrator(targets, base, start, bins=bins)
    common_transform = calibrator.fit(margin, by_class)
    if base is not None:
        start = np.zeros_like(start)
    base = np.zeros(targets.shape) if base is None else base
    fixed = base + calibrator.center
    x = margin - fixed

    def fit_offsets(x: np.ndarray, slope: float | np.ndarray) -> np.ndarray:
        if not targets.task.is_multi_label:
            return SegmentOffsets(targets, fixed, x, segments, float(np.mean(slope))).fit()
        labels = zip(targets.by_label, fixed.T, x.T, np.ravel(slope), strict=True)
        return np.hstack([SegmentOffsets(label, fixed, x, segments, slope).fit() for label, fixed, x, slope in labels])

    def fit_transform(offsets: np.ndarray) -> AffineTransform:
        """The offsets act as base margins, which the slope leaves unchanged."""
        if not offsets.any():
            return common_transform
        row_offsets = offsets[segments].reshape(targets.shape)
        conditional_calibrator = create_calibrator(targets, base + row_offsets, bins=bins)
        conditional_calibrator.center = calibrator.center
        transform = conditional_calibrator.fit(margin + row_offsets, by_class)
        return transform._replace(shift=transform.shift - (1 - transform.slope) * start)

    offsets = fit_offsets(x, common_transform.slope)
    transform = fit_transform(offsets)
    if offsets.any() and np.ndim(transform.slope) and not targets.task.is_multi_label:
        # The offsets have absorbed part of the differences between the classes' slopes.
        offsets = fit_offsets(x * (transform.slope / np.mean(transform.slope)), transform.slope)
        transform = fit_transform(offsets)
    return transform, offsets
