"""Fits a positive slope (the inverse temperature) and intercepts to validation margins, minimizing capped log loss."""

import math
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg.lapack import dgesv

from boostproper import validation
from boostproper.calibration.class_slopes import ClassSlopes
from boostproper.calibration.transform import AffineTransform
from boostproper.compute.backend import ComputeBackend, WeightedLabels
from boostproper.compute.cpu import STANDALONE_BACKEND
from boostproper.data.row_hashes import get_sample_indices
from boostproper.device_arrays import to_host
from boostproper.distributions.bins import Bins
from boostproper.metrics.losses import CappedLog, Slope, compute_mean_loss
from boostproper.tasks.targets import Targets

_TOLERANCE = 3e-5  # When a Newton step reduces the loss by less than this fraction, its error is below 1e-6.
_MEAN_TOLERANCE = 0.05  # The allowed change in a mean, as a fraction of its distance from the nearer end of the range.
_STANDARD_ERRORS = 3  # The residuals must support any larger change by this many standard errors.
_MAX_CHECKED_ROWS = 4096


class SupportsCalibration(Protocol):
    center: np.ndarray  # The margins that the slope leaves unchanged, one per column.

    def fit(self, margin: ArrayLike, by_class: bool = False) -> AffineTransform:
        """With `by_class`, each softmax class gets a separate slope if that lowers the cross-validated loss."""


class Calibrator:
    """Each fit starts from the previous solution, so one or two passes per round suffice during training.

    A prior with the weight of about one row is centered on the identity transform. It keeps the slope positive, and the
    solution finite on tiny, separable or single-class data. `start` is the initial margin, which the base margins
    `base` replace if they are given. `offset` is an intercept that the margins do not include.
    """

    def __init__(
        self,
        targets: Targets,
        base: np.ndarray | None = None,
        start: float | np.ndarray = 0.0,
        offset: np.ndarray | None = None,
        compute: ComputeBackend = STANDALONE_BACKEND,
    ) -> None:
        self.targets = targets
        self.task = task = targets.task
        self.compute = compute
        self.load_margins = compute.bind_margin_loader(targets)
        zeros = np.zeros(task.columns)
        unit_weight = get_unit_weight(targets.weight)
        self.base = None if base is None else task.reduce_margins(targets.validate_predictions(base))
        self.start = start if base is None else zeros
        self.offset = zeros if offset is None else offset
        self.prior_weight = unit_weight / targets.total
        # Centering on the base rate decouples the slope from the intercept's prior when events are rare.
        smoothed_prior = (targets.class_weights + unit_weight) / (targets.total + unit_weight * task.classes)
        self.center = task.to_margins(smoothed_prior) if base is None else zeros
        self.parameters = self.identity_parameters = np.append(1, task.reduce_margins(zeros))
        self.prior_hessian = self.prior_weight * np.eye(len(self.parameters))
        labels = WeightedLabels(targets.label, targets.weight, 1 / targets.total)
        self.kernel = compute.bind_calibration(task, labels, self.base)

    def fit(self, margin: ArrayLike, by_class: bool = False) -> AffineTransform:
        margin = self.load_margins(margin)
        loss = self._minimize(margin)
        # A small slope from an earlier round can keep divergent rows below the loss cap, which is a local minimum.
        if self.parameters[0] < 0.5 and loss > self._compute_uncalibrated_loss(margin):
            self.parameters = self.identity_parameters
            self._minimize(margin)
        slope: Slope = float(self.parameters[0])
        intercept = self.task.expand_intercept(self.parameters[1:])
        if by_class and self.task.classes > 2:
            slope, intercept = self._fit_class_slopes(to_host(margin), float(slope), intercept)
        shift = intercept + (1 - slope) * (self.center - self.start) + slope * self.offset
        return AffineTransform(slope, shift, is_temperature=True)

    def _compute_uncalibrated_loss(self, margin: np.ndarray) -> float:
        return compute_mean_loss(CappedLog(), self.targets, margin, 1, self.offset, compute=self.compute)

    def _fit_class_slopes(self, margin: np.ndarray, slope: float, intercept: np.ndarray) -> tuple[Slope, np.ndarray]:
        base = 0 if self.base is None else self.base
        x = margin - base + (self.offset - self.center).astype(margin.dtype)
        x *= slope
        solution = ClassSlopes(x, base + self.center + intercept, self.targets, self.prior_weight).fit()
        return (slope, intercept) if solution is None else (slope * solution[0], intercept + solution[1])

    def _minimize(self, margin: np.ndarray) -> float:
        """Update `parameters` by Newton's method with backtracking, and return the loss without the penalty."""
        reduce_margins = self.task.reduce_margins
        reduced_margin = reduce_margins(margin)
        center = reduce_margins(self.center)
        origin = reduce_margins(self.center - self.offset)
        point = self.parameters
        loss, gradient, hessian = self.kernel(reduced_margin, origin, point[0], center + point[1:])
        if not math.isfinite(loss + gradient[0]):
            margin = to_host(margin)
            validation.raise_if_any(~np.isfinite(margin), margin, "margins must be finite to be calibrated")
            raise ValueError(f"margins and base margins must be finite to be calibrated, got a loss of {loss}")
        for _ in range(100):
            step, expected_gain = self._compute_newton_step(point, gradient, hessian)
            if expected_gain <= _TOLERANCE * (loss + self.prior_weight) and abs(step[0]) < 0.1 * point[0]:
                point = point + step
                loss += step @ (gradient + hessian @ step / 2)
                break
            step /= max(1, -1.25 * step[0] / point[0])  # The slope stays positive.
            max_loss = (loss + self._compute_penalty(point)) * (1 + 1e-6)
            for _ in range(60):
                trial = point + step
                loss, gradient, hessian = self.kernel(reduced_margin, origin, trial[0], center + trial[1:])
                if loss + self._compute_penalty(trial) <= max_loss:
                    break
                step /= 2
            point = trial
        self.parameters = point
        return float(loss)

    def _compute_penalty(self, point: np.ndarray) -> float:
        return self.prior_weight * (point[0] - 1 - math.log(point[0]) + point[1:] @ point[1:] / 2)

    def _compute_newton_step(
        self, point: np.ndarray, gradient: np.ndarray, hessian: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Return the step for the penalized loss, and the expected reduction in that loss."""
        prior_gradient = point.copy()
        prior_gradient[0] = 1 - 1 / point[0]
        self.prior_hessian[0, 0] = self.prior_weight * point[0] ** -2
        descent = -gradient - self.prior_weight * prior_gradient
        step = dgesv(hessian + self.prior_hessian, descent)[2]  # It has a fifth of the overhead of np.linalg.solve.
        return step, descent @ step / 2


class MultiLabelCalibrator:
    """Fits a slope and an intercept for each label of a multi-label model."""

    def __init__(
        self,
        targets: Targets,
        base: np.ndarray | None = None,
        start: float | np.ndarray = 0.0,
        offset: np.ndarray | None = None,
        compute: ComputeBackend = STANDALONE_BACKEND,
    ) -> None:
        self.load_margins = compute.bind_margin_loader(targets)
        label_count = targets.task.columns
        starts, offsets = (np.broadcast_to(0.0 if x is None else x, label_count)[:, None] for x in (start, offset))
        bases = [None] * label_count if base is None else targets.validate_predictions(base).T
        self.calibrators = [
            Calibrator(*arguments, compute) for arguments in zip(targets.by_label, bases, starts, offsets, strict=True)
        ]

    @property
    def center(self) -> np.ndarray:
        return np.concatenate([calibrator.center for calibrator in self.calibrators])

    @center.setter
    def center(self, center: np.ndarray) -> None:
        for calibrator, label_center in zip(self.calibrators, center[:, None], strict=True):
            calibrator.center = label_center

    def fit(self, margin: ArrayLike, by_class: bool = False) -> AffineTransform:
        margin = self.load_margins(margin)
        columns = np.ascontiguousarray(margin.T, like=margin)
        slopes, shifts, _ = zip(*map(Calibrator.fit, self.calibrators, columns, strict=True), strict=True)
        return AffineTransform(np.array(slopes), np.concatenate(shifts), is_temperature=True)


class BinCalibrator(Calibrator):
    """Calibrates the bins of a numeric target, and shrinks a transform that would bias the lowest or highest means.

    Log loss is insensitive to a small probability far out in a tail, which can still double a small mean.
    """

    def __init__(
        self,
        bins: Bins,
        targets: Targets,
        base: np.ndarray | None = None,
        start: float | np.ndarray = 0.0,
        offset: np.ndarray | None = None,
        compute: ComputeBackend = STANDALONE_BACKEND,
    ) -> None:
        super().__init__(targets, base, start, offset, compute)
        weight = np.ones(len(targets.label)) if targets.weight is None else targets.weight.astype(float)
        weighted_rows = np.flatnonzero(weight)
        self.rows = weighted_rows[get_sample_indices(len(weighted_rows), _MAX_CHECKED_ROWS)]
        centers = bins.clip_outliers().centers
        self.bin_values = (centers - centers[0]) / (np.ptp(centers) or 1)
        self.weight = weight[self.rows]
        shape = len(self.rows), targets.task.columns
        self.row_starts = np.broadcast_to(self.start if self.base is None else self.base[self.rows], shape)
        self.outcomes = self.bin_values[targets.label[self.rows].astype(int)]

    def fit(self, margin: ArrayLike, by_class: bool = False) -> AffineTransform:
        slope, shift, _ = super().fit(margin, by_class)
        tree_sums = to_host(self.load_margins(margin)[self.rows]) - self.row_starts.astype(np.float32)
        means = self._compute_means(tree_sums, 1.0, self.row_starts + self.offset)
        order = np.argsort(means)
        quintile_size = max(len(means) // 5, 1)
        step = min(
            self._limit_step(
                rows, means[rows], self._compute_means(tree_sums[rows], slope, self.row_starts[rows] + shift)
            )
            for rows in (order[:quintile_size], order[-quintile_size:])
        )
        return AffineTransform(1 + step * (slope - 1), self.offset + step * (shift - self.offset), is_temperature=True)

    def _compute_means(self, tree_sums: np.ndarray, slope: Slope, shift: np.ndarray) -> np.ndarray:
        margin = np.multiply(tree_sums, slope, dtype=np.float32) + shift.astype(np.float32)
        odds = np.exp(margin - margin.max(axis=1, keepdims=True))
        return np.einsum("nk,k->n", odds, self.bin_values) / np.einsum("nk->n", odds)

    def _limit_step(self, rows: np.ndarray, means: np.ndarray, calibrated_means: np.ndarray) -> float:
        """Return the largest fraction of the transform whose change to the mean of `rows` their residuals support."""
        weight = self.weight[rows] / self.weight[rows].sum()
        mean = weight @ means
        residuals = weight * (self.outcomes[rows] - means)
        change = weight @ calibrated_means - mean
        supported_change = np.sign(change) * residuals.sum() - _STANDARD_ERRORS * np.sqrt(residuals @ residuals)
        max_change = max(supported_change, 0) + _MEAN_TOLERANCE * max(min(mean, 1 - mean), 0)
        return float(max_change / abs(change)) if abs(change) > max_change else 1.0


def create_calibrator(
    targets: Targets,
    base: np.ndarray | None = None,
    start: float | np.ndarray = 0.0,
    offset: np.ndarray | None = None,
    *,
    bins: Bins | None = None,
    compute: ComputeBackend = STANDALONE_BACKEND,
) -> SupportsCalibration:
    if bins is not None:
        return BinCalibrator(bins, targets, base, start, offset, compute)
    return (MultiLabelCalibrator if targets.task.is_multi_label else Calibrator)(targets, base, start, offset, compute)


def get_unit_weight(weight: np.ndarray | None) -> float:
    """Return the weight that counts as one row: the smallest positive weight, but at least a twentieth of the mean.

    Weights may then be counts or have any scale, and a few tiny weights do not remove the prior.
    """
    if weight is None:
        return 1.0
    positive = weight[weight > 0]
    return max(float(positive.min()), float(positive.mean(dtype=float)) / 20)
