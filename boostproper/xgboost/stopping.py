"""Points XGBoost's early stopping at the right metric, in the right direction."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

from xgboost.callback import EarlyStopping, TrainingCallback

from boostproper.training.metric_set import MetricSet
from boostproper.xgboost.config import is_maximized


class StoppingRounds(int):
    """An `early_stopping_rounds` that no count of stalled rounds reaches while `is_underfit(rounds)` holds.

    Trackers log the best round only if `xgboost.train` gets that argument, so a callback cannot replace it.
    """

    is_underfit: Callable[[int], bool]

    def __new__(cls, rounds: int, is_underfit: Callable[[int], bool]) -> Self:
        self = super().__new__(cls, rounds)
        self.is_underfit = is_underfit
        return self

    def __le__(self, stalled_rounds: int) -> bool:
        return stalled_rounds >= int(self) and not self.is_underfit(int(self))


def select_stopping_metric(
    metrics: MetricSet, callbacks: Sequence[TrainingCallback], maximize: bool | None
) -> MetricSet:
    """Without `stop_on`, a request to maximize selects the last requested metric for which higher can be better."""
    is_maximizing = maximize or any(
        isinstance(callback, EarlyStopping) and callback.maximize and not callback.metric_name for callback in callbacks
    )
    if metrics.has_explicit_stopping or not is_maximizing:
        return metrics
    candidates = [m for m in metrics.requested if callable(m) or (isinstance(m, str) and is_maximized(m))]
    return replace(metrics, stopping=candidates[-1]) if candidates else metrics


def resolve_direction(metrics: MetricSet, metric_name: str | None, maximize: bool | None) -> bool | None:
    """Return `maximize` for early stopping. A rule is minimized, whatever the prefix of its name."""
    name = metric_name or next(iter(metrics.find_names(metrics.stopping)), "")
    if maximize and metrics.is_loss_name(name):
        raise ValueError(f"maximize=True would seek the worst {name}: name a metric that rises in stop_on=")
    return False if metrics.is_loss_name(name) else maximize


def prepare_callback(callback: TrainingCallback, metrics: MetricSet) -> TrainingCallback:
    if not isinstance(callback, TrainingCallback):
        raise TypeError(f"a callback must be an instance of TrainingCallback, got {callback!r}")
    if type(callback) is EarlyStopping:  # It keeps its best score, which would stop the next fit too soon.
        callback = copy.deepcopy(callback)
    if isinstance(callback, EarlyStopping):
        callback.maximize = resolve_direction(metrics, callback.metric_name, callback.maximize)
    return callback
