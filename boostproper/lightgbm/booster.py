"""The `BoosterAdapter` for LightGBM."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import lightgbm as lgb
import numpy as np
from scipy.special import logit

from boostproper.aliases import resolve_aliases
from boostproper.compute.cpu import resolve_thread_count
from boostproper.lightgbm.model import OBJECTIVES, LightGBMModel

FALLBACK_OBJECTIVES = {"logistic": "cross_entropy", "softmax": "multiclass"}  # For when no feature can be split.
_PROBABILITY_OBJECTIVES = (*FALLBACK_OBJECTIVES.values(), *OBJECTIVES.values())


class LightGBMAdapter:
    """LightGBM hands out its cached margins only to a metric function, so they are read through one.

    `added_trees` holds the text of trees that other boosters have grown for this one. They follow its own trees.
    """

    def __init__(self, booster: lgb.Booster) -> None:
        self.booster = booster
        self.added_trees: list[str] = []
        self._can_split = cache(can_split)

    def get_training_margins(self, dataset: lgb.Dataset) -> np.ndarray:
        margins = _MarginCollector()
        self.booster.eval_train(margins)
        return margins[0]

    def get_margins(self, dataset: lgb.Dataset) -> np.ndarray:
        """Prefer a validation set's margins, since reading the training margins starts the next round's dropout."""
        booster, margins = self.booster, _MarginCollector()
        if dataset in booster.valid_sets:
            booster.eval_valid(margins)
            margin = margins[booster.valid_sets.index(dataset)]
        else:
            booster.eval_train(margins)
            margin = margins[0]
        if not outputs_probabilities(booster):
            return margin
        return logit(margin.clip(1e-300, 1 - 1e-16)) if margin.ndim == 1 else np.log(margin.clip(1e-300))

    def grow_trees(self, dataset: lgb.Dataset, round_index: int, gradient: np.ndarray, hessian: np.ndarray) -> None:
        if self._can_split(dataset):
            self.booster.update(fobj=lambda *_: (gradient, hessian))

    def get_initial_margin(self) -> np.ndarray:
        return np.zeros(self.booster.num_model_per_iteration())

    def get_round_count(self) -> int:
        added_count = len(self.added_trees) // self.booster.num_model_per_iteration() if self.added_trees else 0
        return self.booster.current_iteration() + added_count

    def get_thread_count(self) -> int:
        return resolve_thread_count(resolve_aliases(self.booster.params).get("num_threads", 0))

    def set_params(self, params: Mapping[str, Any]) -> None:
        self.booster.reset_parameter(dict(params))

    def read_model(self, round_count: int | None = None) -> LightGBMModel:
        model = LightGBMModel(self.booster, round_count)
        if self.added_trees:
            model.trees = (model.trees + self.added_trees)[: round_count and round_count * model.task.columns]
        return model


class _MarginCollector(list[np.ndarray]):
    """A metric function that keeps its input, and reports nothing."""

    def __call__(self, margin: np.ndarray, _: lgb.Dataset) -> list[Any]:
        self.append(margin)
        return []


def outputs_probabilities(booster: lgb.Booster) -> bool:
    """Whether it trains with a built-in logistic or softmax objective."""
    return booster.params.get("objective") in _PROBABILITY_OBJECTIVES


def can_split(dataset: lgb.Dataset) -> bool:
    return any(dataset.feature_num_bin(index) > 1 for index in range(dataset.num_feature()))
