"""Small boosters beside the one in training, which compute LightGBM's own metrics and fingerprint rows."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import lightgbm as lgb
import numpy as np

from boostproper.aliases import resolve_aliases
from boostproper.data.dataset import NativeDataset
from boostproper.lightgbm.booster import LightGBMAdapter, can_split
from boostproper.lightgbm.model import OBJECTIVES
from boostproper.tasks.targets import Targets, expand_soft_labels
from boostproper.training.backend import BoundNativeMetric, NativeScore, generate_random_gradients

_METRIC_OPTIONS = (
    *("multi_error_top_k", "auc_mu_weights", "alpha", "fair_c"),
    *("tweedie_variance_power", "eval_at", "label_gain"),
)


class LogLevel:
    """LightGBM's log level is global: each silent auxiliary booster lowers it, and only a booster can set it."""

    def __init__(self, params: Mapping[str, Any]) -> None:
        self._verbosity = int(resolve_aliases(params).get("verbosity", 1))
        self._booster: lgb.Booster | None = None
        if self._verbosity >= 0:
            tiny_params = _make_auxiliary_params(params) | {
                "num_class": 1,
                "min_data_in_bin": 1,
                "feature_pre_filter": False,
            }
            self._booster = lgb.Booster(tiny_params, lgb.Dataset(np.eye(2), [0, 1], params=tiny_params))

    @contextmanager
    def suppress_logs(self) -> Iterator[None]:
        if self._booster:
            self._booster.reset_parameter({"verbosity": -1})
        try:
            yield
        finally:
            self.restore()

    def restore(self) -> None:
        if self._booster:
            self._booster.reset_parameter({"verbosity": self._verbosity})


class _NativeMetric:
    """A booster without features, which scores margins as its initial scores.

    LightGBM reads those only when a booster gets another training set, so it alternates between two equal datasets.
    """

    def __init__(self, name: str, params: Mapping[str, Any], targets: Targets, dataset: NativeDataset) -> None:
        auxiliary_params = _make_auxiliary_params(params, _METRIC_OPTIONS)
        auxiliary_params |= {"objective": OBJECTIVES[targets.task.link], "metric": name}
        # LightGBM's metrics would read any positive soft label as 1.
        self._rows, label, weight = expand_soft_labels(targets.label, targets.weight)
        group = dataset.get_group() if isinstance(dataset, lgb.Dataset) and isinstance(self._rows, slice) else None
        features = np.zeros((len(label), 1), np.float32)
        self._datasets = [
            lgb.Dataset(features, label, weight=weight, group=group, params=auxiliary_params).construct()
            for _ in range(2)
        ]
        self._booster = lgb.Booster(auxiliary_params, self._datasets[0])
        self._log_level = LogLevel(params)
        self._log_level.restore()

    def __call__(self, margin: np.ndarray) -> list[NativeScore]:
        self._datasets.reverse()
        with self._log_level.suppress_logs():
            self._booster.update(self._datasets[0].set_init_score(margin[self._rows]))
        return [
            NativeScore(result.metric_name, result.metric_value, result.maximize)
            for result in self._booster.eval_train()
        ]


def bind_native_metric(
    name: str, params: Mapping[str, Any], targets: Targets, dataset: NativeDataset
) -> BoundNativeMetric:
    """For multi-label targets, the result is the mean over the labels."""
    if not targets.task.is_multi_label:
        return _NativeMetric(name, params, targets, dataset)
    metrics = [_NativeMetric(name, {**params, "num_class": 1}, column, dataset) for column in targets.by_label]

    def score_labels(margin: np.ndarray) -> list[NativeScore]:
        by_label = [metric(column.copy()) for metric, column in zip(metrics, margin.T, strict=True)]
        by_name = zip(*by_label, strict=True)
        return [scores[0]._replace(value=float(np.mean([score.value for score in scores]))) for scores in by_name]

    return score_labels


def compute_row_fingerprints(params: Mapping[str, Any], train: lgb.Dataset, other: lgb.Dataset) -> list[np.ndarray]:
    if not can_split(train):
        return [np.zeros(1)] * 2
    tree_params = {"objective": "none", "metric": "None", "num_leaves": 255, "min_data_in_leaf": 1}
    adapter = LightGBMAdapter(lgb.Booster(_make_auxiliary_params(params) | tree_params, train).add_valid(other, ""))
    initial_margins = [adapter.get_margins(dataset).copy() for dataset in (train, other)]
    adapter.booster.update(fobj=generate_random_gradients)
    LogLevel(params).restore()
    return [
        adapter.get_margins(dataset) - margin for dataset, margin in zip((train, other), initial_margins, strict=True)
    ]


def _make_auxiliary_params(params: Mapping[str, Any], names: tuple[str, ...] = ()) -> dict[str, Any]:
    """Copy `names` from `params`, and also the thread count, which is global in LightGBM."""
    resolved = resolve_aliases(params)
    copied = {name: resolved[name] for name in (*names, "num_threads", "num_class") if name in resolved}
    return copied | {"force_col_wise": True, "verbosity": -1, "num_leaves": 2}
