"""The metrics that a session logs each round, their names, and the one that early stopping monitors."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from boostproper.data.dataset import TrainingDataset
from boostproper.distributions.crps import Crps
from boostproper.metrics.losses import CappedLog
from boostproper.objectives.callables import Metric, format_metric_name
from boostproper.rules import registry
from boostproper.rules.base import Rule
from boostproper.rules.builtin import Log
from boostproper.rules.links import logit
from boostproper.training.backend import Backend

Loss = Rule | Crps
# A string names one of the booster's own metrics. A function takes (probabilities, dataset).
type MetricSpec = Loss | str | Callable[..., Any]

CALIBRATED_PREFIX = "calibrated_"


class DatasetMetric(ABC):
    """A metric function that receives the `TrainingDataset`. Any other receives the caller's native dataset."""

    @abstractmethod
    def __call__(self, probabilities: np.ndarray, dataset: TrainingDataset) -> Any: ...


class Score(NamedTuple):
    name: str
    value: float
    is_higher_better: bool
    metric: MetricSpec | None  # None for a copy under the name "calibrated_...".


@dataclass(frozen=True)
class MetricSet:
    """
    Attributes:
        logged: Every metric, in logging order.
        requested: Those that the caller chose, in the order in which the booster itself would log them.
        losses: Those of `logged` that the kernels compute, with their names in `loss_names`.
        log_loss: Log loss, capped as the booster caps it.
        stopping: What early stopping monitors. A string may also name a result of a metric function.
        has_explicit_stopping: Whether `stop_on` chose it.
    """

    logged: tuple[MetricSpec, ...]
    requested: tuple[MetricSpec, ...]
    losses: tuple[Loss, ...]
    loss_names: tuple[str, ...]
    log_loss: CappedLog
    stopping: MetricSpec
    has_explicit_stopping: bool

    @property
    def native_names(self) -> list[str]:
        return [metric for metric in self.requested if isinstance(metric, str)]

    @property
    def has_functions(self) -> bool:
        return any(map(callable, self.logged))

    def find_names(self, metric: MetricSpec, scores: Sequence[Score] = ()) -> list[str]:
        """Return the names that `metric` is logged under. Only `scores` can tell those of a function."""
        if isinstance(metric, Loss):
            return [self.loss_names[self.losses.index(metric)]]
        names = [score.name for score in scores if score.metric == metric]
        return names or ([metric] if isinstance(metric, str) else [])

    def is_loss_name(self, name: str) -> bool:
        return name.removeprefix(CALIBRATED_PREFIX) in self.loss_names


def resolve_metrics(backend: Backend, link: str, rule: Rule, requested: Iterable[object], stop_on: Any) -> MetricSet:
    log_loss = CappedLog(-math.log(backend.log_floor))

    def resolve_metric(metric: Any) -> MetricSpec:
        if isinstance(metric, Metric) and metric.link != logit:
            raise ValueError(f"train works in log-odds, but the metric has {metric.link_description}")
        metric = Log() if metric in backend.log_names.values() else next(iter(find_rules([metric])), metric)
        if not (isinstance(metric, Loss | str) or callable(metric)):
            raise TypeError(f"a metric must be a rule, a name or a function, got {metric!r}")
        return log_loss if metric == Log() else metric

    chosen = _remove_duplicates(map(resolve_metric, requested))
    stopping = resolve_metric(stop_on or Log())
    is_name = isinstance(stopping, str)
    if is_name and stopping not in chosen and not any(map(callable, chosen)):
        raise ValueError(f"stop_on has the unknown rule {stop_on!r}, and it is not among the metrics either")
    logged = _remove_duplicates([log_loss, resolve_metric(rule), *([] if is_name else [stopping]), *chosen])
    losses = tuple(metric for metric in logged if isinstance(metric, Loss))
    loss_names: list[str] = []
    for loss in losses:
        name = backend.log_names[link] if loss is log_loss else format_metric_name(loss)
        loss_names.append(make_unique_name(name, [*loss_names, *(m for m in chosen if isinstance(m, str))]))
    return MetricSet(logged, chosen, losses, tuple(loss_names), log_loss, stopping, stop_on is not None)


def flatten_metrics(metrics: object) -> list[Any]:
    """Return one flat list from a metric, a string that names several, or any nested collection of those."""
    if isinstance(metrics, list | tuple | set):
        return [metric for item in metrics for metric in flatten_metrics(item)]
    return registry.split_names(metrics) if isinstance(metrics, str) else [] if metrics is None else [metrics]


def find_rules(metrics: object) -> list[Rule]:
    """A standalone `Metric` counts as its rule, whatever its `on` argument."""
    candidates = [metric.rule if isinstance(metric, Metric) else metric for metric in flatten_metrics(metrics)]
    return [registry.rule(metric) for metric in candidates if registry.is_rule(metric)]


def make_unique_name(name: str, used_names: Collection[str]) -> str:
    """
    >>> make_unique_name("brier", ["brier", "brier_2"])
    'brier_3'
    """
    candidates = (f"{name}_{suffix}" if suffix > 1 else name for suffix in range(1, len(used_names) + 2))
    return next(candidate for candidate in candidates if candidate not in used_names)


def _remove_duplicates(metrics: Iterable[MetricSpec]) -> tuple[MetricSpec, ...]:
    """Compare by equality, since a caller's metric need not be hashable."""
    items = list(metrics)
    return tuple(metric for index, metric in enumerate(items) if metric not in items[:index])
