"""Converts the metrics that estimators accept to those that `train` accepts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import metrics

from boostproper.data.dataset import TrainingDataset
from boostproper.distributions.bins import Bins
from boostproper.distributions.crps import Crps
from boostproper.estimators.job import TargetEncoder
from boostproper.objectives.callables import Metric
from boostproper.rules import registry
from boostproper.training.metric_set import DatasetMetric

# Takes (function, y, prediction, weight), and calls the function with the signature that the parent estimator uses.
type MetricCaller = Callable[[Any, np.ndarray, np.ndarray, np.ndarray | None], Any]

_MEAN_ERRORS = {
    **dict.fromkeys(("rmse", "root_mean_squared_error"), metrics.root_mean_squared_error),
    **dict.fromkeys(("l2", "mse", "mean_squared_error"), metrics.mean_squared_error),
    **dict.fromkeys(("l1", "mae", "mean_absolute_error"), metrics.mean_absolute_error),
}


@dataclass(frozen=True)
class NativeMetric(DatasetMetric):
    """Adapts a function of (labels, probabilities) to the metric signature of `train`."""

    function: Callable[..., Any]
    call_metric: MetricCaller

    def __call__(self, probabilities: np.ndarray, dataset: TrainingDataset) -> Any:
        label, weight = dataset.read_labels_and_weights()
        return self.call_metric(self.function, label, probabilities, weight)


@dataclass(frozen=True)
class MeanMetric(DatasetMetric):
    """Adapts a function of (target values, predicted means) to the metric signature of `train`."""

    function: Callable[..., Any] | str
    call_metric: MetricCaller
    bins: Bins

    def __call__(self, probabilities: np.ndarray, dataset: TrainingDataset) -> Any:
        assert dataset.target_values is not None
        _, weight = dataset.read_labels_and_weights()
        return self.call_metric(self.function, dataset.target_values, self.bins.mean(probabilities), weight)


def convert_metric(metric: Any, target_encoder: TargetEncoder, call_metric: MetricCaller) -> Any:
    is_function = callable(metric) and not isinstance(metric, Metric)
    if not isinstance(target_encoder, Bins):
        return NativeMetric(metric, call_metric) if is_function else metric
    if registry.is_crps(metric):
        return Crps(target_encoder)
    if isinstance(metric, str) and not registry.is_rule(metric) and metric.lower() != "none":
        if metric.lower() not in _MEAN_ERRORS:
            raise ValueError(
                f"the booster would compute the metric {metric!r} on the bin indices: "
                f'pass "crps", a rule, one of {", ".join(_MEAN_ERRORS)}, or a function of y and the mean'
            )
        return MeanMetric(metric.lower(), _compute_mean_error, target_encoder)
    return MeanMetric(metric, call_metric, target_encoder) if is_function else metric


def _compute_mean_error(name: str, y: np.ndarray, mean: np.ndarray, weight: np.ndarray | None) -> tuple[str, float]:
    return name, _MEAN_ERRORS[name](y, mean, sample_weight=weight)
