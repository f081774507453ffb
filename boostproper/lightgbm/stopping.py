"""Points LightGBM's early stopping at the right metric and datasets."""

import copy
import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import lightgbm as lgb
import numpy as np
from lightgbm.callback import CallbackEnv

from boostproper.training.metric_set import MetricSet, Score

type Callback = Callable[[CallbackEnv], object]


class EarlyStoppingFilter:
    """Wraps a `lightgbm.early_stopping` callback, which would otherwise stop on any metric and any dataset.

    It shows that callback only the stopping metric, unless each requested metric has its own `min_delta`.
    """

    def __init__(self, callback: Any, metrics: MetricSet, seen_names: Collection[str], uses_last_set: bool) -> None:
        self._callback, self._metrics = callback, metrics
        self._seen_names, self._uses_last_set = seen_names, uses_last_set
        self._indices: list[int] | None = None
        self.is_subclass = type(callback).__module__ != CallbackEnv.__module__

    def __call__(self, env: CallbackEnv, scores: Sequence[Score], is_underfit: Callable[[int], bool]) -> None:
        """Narrow the results in `env`. `scores` are any one dataset's, and give the names of metric functions."""
        results = env.evaluation_result_list or []
        if self._indices is None:
            self._indices = self._select_results(results, scores)
        callback = self._callback
        stopping_rounds = callback.stopping_rounds
        try:
            callback.stopping_rounds = np.inf if is_underfit(stopping_rounds) else stopping_rounds
            env.evaluation_result_list = [results[index] for index in self._indices]
            callback(env)
        finally:
            callback.stopping_rounds = stopping_rounds

    def _select_results(self, results: Sequence[lgb.EvalResult], scores: Sequence[Score]) -> list[int]:
        metric_names = self._select_metric_names(scores)
        indices = {(result.dataset_name, result.metric_name): index for index, result in enumerate(results)}
        names = list(dict.fromkeys(name for name, _ in indices if name not in self._seen_names))
        return [
            indices[name, metric] for name in (names[-1:] if self._uses_last_set else names) for metric in metric_names
        ]

    def _select_metric_names(self, scores: Sequence[Score]) -> list[str]:
        metrics, deltas = self._metrics, getattr(self._callback, "min_delta", 0)
        names = metrics.find_names(metrics.stopping, scores)[:1]
        if not (isinstance(deltas, list) and len(deltas) > 1):
            return names
        requested = [name for metric in metrics.requested for name in metrics.find_names(metric, scores)]
        if len(deltas) != len(requested) or (metrics.has_explicit_stopping and names[0] not in requested):
            raise ValueError(
                f"min_delta={deltas} needs a value for each of {requested}, and those must include stop_on"
            )
        if not metrics.has_explicit_stopping:
            return requested
        self._callback = copy.copy(self._callback)
        self._callback.min_delta = deltas[requested.index(names[0])]
        return names


def is_early_stopping(callback: object) -> bool:
    return hasattr(callback, "first_metric_only")


def create_early_stopping(canonical_params: Mapping[str, Any]) -> list[Callback]:
    """Return the callback that `early_stopping_round` asks for, if any."""
    if (rounds := canonical_params.get("early_stopping_round", 0)) <= 0:
        return []
    first_metric_only = canonical_params.get("first_metric_only", False)
    is_verbose = int(canonical_params.get("verbosity", 1)) > 0
    return [
        lgb.early_stopping(rounds, first_metric_only, is_verbose, canonical_params.get("early_stopping_min_delta", 0))
    ]


def select_stopping_metric(metrics: MetricSet, callbacks: Sequence[Callback]) -> MetricSet:
    """Without `stop_on`, `first_metric_only` selects the first requested metric."""
    uses_first_metric = any(getattr(callback, "first_metric_only", False) for callback in callbacks)
    if metrics.has_explicit_stopping or not uses_first_metric or not metrics.requested:
        return metrics
    return dataclasses.replace(metrics, stopping=metrics.requested[0])
