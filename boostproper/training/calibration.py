"""Calibration during training: a temperature fitted after every round."""

import math

import numpy as np

from boostproper.calibration.temperature import create_calibrator
from boostproper.calibration.transform import AffineTransform
from boostproper.compute.backend import ComputeBackend
from boostproper.metrics.losses import bind_losses
from boostproper.training.config import TrainingConfig
from boostproper.training.datasets import DatasetState
from boostproper.training.metric_set import Loss

_IMPOSSIBLE_MARGIN = -1e6


class ValidationCalibrator:
    """Fits a temperature to the margins of one validation set, which lack the intercept `offset`."""

    def __init__(
        self,
        config: TrainingConfig,
        compute: ComputeBackend,
        state: DatasetState,
        initial_margin: np.ndarray,
        offset: np.ndarray,
    ) -> None:
        self.initial_margin = initial_margin
        self._offset = offset
        self._calibrator = create_calibrator(
            state.targets, state.base_margin, initial_margin, offset, bins=config.bins, compute=compute
        )
        self._compute_log_loss = bind_losses([config.metrics.log_loss], state.targets, compute)
        self._scored_classes: np.ndarray | None = None

    def exclude_classes(self, is_scored: np.ndarray, training_prior: np.ndarray | None) -> None:
        """Ignore the classes that are not `is_scored`, and center their margins on the log of `training_prior`."""
        self._scored_classes = is_scored
        if training_prior is not None:
            self._calibrator.center = np.where(is_scored, self._calibrator.center, np.log(training_prior))

    def fit(self, margin: np.ndarray, by_class: bool = False) -> AffineTransform:
        if self._scored_classes is None:
            return self._calibrator.fit(margin, by_class)
        if self._scored_classes.sum() < 2:
            return AffineTransform(1.0, self._offset, is_temperature=True)
        is_scored = np.asarray(self._scored_classes, like=margin)
        return self._calibrator.fit(np.where(is_scored, margin, _IMPOSSIBLE_MARGIN), by_class)

    def compute_uncalibrated_loss(self, margin: np.ndarray) -> float:
        return self._compute_log_loss(margin, 1.0, self._offset)[0]


class CalibrationHistory:
    """The temperature of each round. It stays empty unless the session calibrates."""

    def __init__(self, config: TrainingConfig) -> None:
        self.initial_margin = np.zeros(config.task.columns)
        self._transforms: list[AffineTransform] = []
        self._tracks_underfitting = isinstance(config.metrics.stopping, Loss)
        self._best_uncalibrated_loss = math.inf
        self._best_uncalibrated_round = -math.inf

    def fit_round(self, calibrator: ValidationCalibrator, margin: np.ndarray) -> None:
        transform = calibrator.fit(margin)
        self._transforms.append(transform)
        self.initial_margin = calibrator.initial_margin
        if self._tracks_underfitting and np.mean(transform.slope) > 1:
            loss = calibrator.compute_uncalibrated_loss(margin)
            if loss < self._best_uncalibrated_loss:
                self._best_uncalibrated_loss, self._best_uncalibrated_round = loss, len(self._transforms)

    def get_transform(self, offset: np.ndarray, round_count: int | None = None) -> AffineTransform:
        """Return what the trees lack after `round_count` rounds (default: all): the temperature, or only `offset`."""
        if not self._transforms:
            return AffineTransform(1.0, offset)
        return self._transforms[-1 if round_count is None else round_count - 1]

    def is_underfit(self, stopping_rounds: int) -> bool:
        """Whether the trees are underconfident, and their uncalibrated loss fell within the last `stopping_rounds`.

        Calibration cancels small repeated steps, so the calibrated loss can stall long before training should stop.
        """
        return len(self._transforms) - self._best_uncalibrated_round < stopping_rounds
