"""Scores one dataset's margins with every metric of a session."""

from collections.abc import Callable
from typing import Any

import numpy as np

from boostproper.calibration.transform import AffineTransform
from boostproper.compute.backend import ComputeBackend
from boostproper.device_arrays import multiply_columns, to_host
from boostproper.metrics.losses import bind_losses
from boostproper.training.config import TrainingConfig
from boostproper.training.datasets import DatasetState
from boostproper.training.metric_set import CALIBRATED_PREFIX, DatasetMetric, Loss, MetricSpec, Score, make_unique_name


class Evaluator:
    """The metrics, bound once to the labels and weights of one dataset."""

    def __init__(self, config: TrainingConfig, compute: ComputeBackend, state: DatasetState) -> None:
        self._metrics = metrics = config.metrics
        self._state = state
        self._load_margins = compute.bind_margin_loader(state.targets)
        base_margin = state.base_margin if config.calibrate else None  # Only a temperature treats it separately.
        self._base_margin = None if base_margin is None else self._load_margins(base_margin)
        self._compute_losses = bind_losses(metrics.losses, state.targets, compute, state.dataset.target_values)
        # By position in `metrics.logged`, the metrics that take final margins.
        self._other_metrics = {
            index: self._bind_metric(config, metric)
            for index, metric in enumerate(metrics.logged)
            if callable(metric) or (isinstance(metric, str) and not config.uses_booster_metrics)
        }
        calibrated_loss = metrics.stopping if isinstance(metrics.stopping, Loss) else metrics.log_loss
        self._calibrated_index = metrics.losses.index(calibrated_loss) if config.calibrate else None

    def evaluate(self, margin: np.ndarray, transform: AffineTransform, initial_margin: np.ndarray) -> list[Score]:
        """Score the model after `transform`. `margin` is the sum of its trees and `initial_margin` or base margins."""
        slope, shift, is_temperature = transform
        metrics, base_margin = self._metrics, self._base_margin
        margin = self._load_margins(margin)
        if is_temperature and base_margin is None:
            shift = shift + (1 - slope) * initial_margin
        elif is_temperature and base_margin is not None and np.any(slope != 1):
            margin = margin + multiply_columns(base_margin, 1 / slope - 1)

        values = self._compute_losses(margin, slope, shift)
        scores = losses = [
            Score(name, value, False, loss)
            for name, value, loss in zip(metrics.loss_names, values, metrics.losses, strict=True)
        ]
        if self._other_metrics:
            scaled = np.asarray(slope, margin.dtype, like=margin) * margin
            scores = self._add_other_scores(losses, scaled + np.asarray(shift, margin.dtype, like=margin))
        if self._calibrated_index is None:
            return scores
        name, value, *_ = losses[self._calibrated_index]
        return [*scores, Score(CALIBRATED_PREFIX + name, value, False, None)]

    def _add_other_scores(self, losses: list[Score], margin: np.ndarray) -> list[Score]:
        """Return all the scores in logging order, with a suffix on any name that a function repeats."""
        metrics, remaining_losses = self._metrics, iter(losses)
        used_names = [*metrics.native_names, *metrics.loss_names]
        scores = []
        for index, metric in enumerate(metrics.logged):
            if isinstance(metric, Loss):
                scores.append(next(remaining_losses))
            elif index in self._other_metrics and (results := self._other_metrics[index](margin)):
                for name, value, *direction in results if isinstance(results, list) else [results]:
                    used_names.append(name if isinstance(metric, str) else make_unique_name(name, used_names))
                    scores.append(Score(used_names[-1], float(value), any(direction), metric))
        if isinstance(metrics.stopping, str) and metrics.find_names(metrics.stopping, scores)[0] not in used_names:
            raise ValueError(f"stop_on={metrics.stopping!r} is neither a rule nor among the metrics {used_names}")
        return scores

    def _bind_metric(self, config: TrainingConfig, metric: MetricSpec) -> Callable[[np.ndarray], Any]:
        dataset, targets = self._state.dataset, self._state.targets
        if not callable(metric):
            return config.backend.bind_native_metric(str(metric), config.params, targets, dataset.label_source)
        argument = dataset if isinstance(metric, DatasetMetric) else dataset.label_source
        return lambda margin: metric(targets.task.to_probabilities(to_host(margin)), argument)
