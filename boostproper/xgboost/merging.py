"""Merges XGBoost models into one model that averages their margins."""

import json
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, zip_longest

import numpy as np
import xgboost as xgb
from scipy.special import expit

from boostproper.xgboost.model import (
    CLASSES_ATTRIBUTE,
    LOGISTIC_OBJECTIVES,
    SOFTMAX_OBJECTIVES,
    TEMPERATURE_ATTRIBUTE,
    XGBoostModel,
    base_score_to_margin,
)
from boostproper.xgboost.serialization import Round, SerializedModel, get_leaf_width, map_tree, to_scalar_round

_LOG_LINK_OBJECTIVES = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft")
_IDENTITY_LINK_OBJECTIVES = (
    *("reg:squarederror", "reg:squaredlogerror", "reg:pseudohubererror", "reg:absoluteerror", "reg:quantileerror"),
    *("binary:logitraw", "binary:hinge", "rank:ndcg", "rank:map", "rank:pairwise", *SOFTMAX_OBJECTIVES),
)
_DROPPED_ATTRIBUTES = ("best_iteration", "best_score", TEMPERATURE_ATTRIBUTE)


def average_models(models: Sequence[XGBoostModel], weights: np.ndarray) -> xgb.Booster:
    """Return a Booster with the weighted mean of the margins. `weights` has shape (models, columns).

    The initial margins are averaged separately from the trees, because a base margin replaces them.
    """
    first_model = models[0]
    objective = first_model.objective
    if objective not in LOGISTIC_OBJECTIVES + _LOG_LINK_OBJECTIVES + _IDENTITY_LINK_OBJECTIVES:
        raise ValueError(
            f"cannot merge models with objective={objective!r}, whose link from base_score to the margins is "
            "not known: average their predictions instead"
        )
    serialized_models = [SerializedModel(model.booster).fold_dropout() for model in models]
    for serialized, weight in zip(serialized_models, weights, strict=True):
        for columns, tree, _ in serialized.weighted_trees:
            map_tree(tree, weight[columns])
    rounds_by_model = [serialized.rounds for serialized in serialized_models]
    leaf_widths = {get_leaf_width(tree) for serialized in serialized_models for tree in serialized.forest["trees"]}
    if len(leaf_widths) > 1:  # Only XGBoost itself reads a model that mixes scalar and vector leaves.
        rounds_by_model = [list(map(to_scalar_round, rounds)) for rounds in rounds_by_model]
    merged = serialized_models[0]
    interleaved_rounds = chain.from_iterable(zip_longest(*rounds_by_model, fillvalue=[]))
    merged.rounds = list(chain.from_iterable(map(_split_parallel_trees, interleaved_rounds)))
    merged.forest["gbtree_model_param"]["num_parallel_tree"] = "1"

    initial_margins = [_to_initial_margin(json.loads(model.model_params["base_score"]), model) for model in models]
    initial_margin = np.sum(weights * initial_margins, axis=0)
    inverse_links = dict.fromkeys(LOGISTIC_OBJECTIVES, expit) | dict.fromkeys(_LOG_LINK_OBJECTIVES, np.exp)
    base_score = inverse_links.get(objective, np.asarray)(initial_margin)
    merged.learner["learner_model_param"]["base_score"] = json.dumps(base_score.astype(np.float32).tolist())
    rounding_error = initial_margin - _to_initial_margin(base_score, first_model)
    merged.map_leaves(1.0, rounding_error)

    common_attributes = set.intersection(*(set(model.booster.attributes().items()) for model in models))
    merged.learner["attributes"] = {
        name: value for name, value in sorted(common_attributes) if name not in _DROPPED_ATTRIBUTES
    }
    if classes := next(filter(None, (model.booster.attr(CLASSES_ATTRIBUTE) for model in models)), None):
        merged.learner["attributes"][CLASSES_ATTRIBUTE] = classes
    return merged.to_configured_booster(first_model.booster)


def _to_initial_margin(base_score: np.ndarray, model: XGBoostModel) -> np.ndarray:
    initial_margin = base_score_to_margin(base_score, model.objective in LOGISTIC_OBJECTIVES, model.task.columns)
    return np.log(initial_margin) if model.objective in _LOG_LINK_OBJECTIVES else initial_margin


def _split_parallel_trees(trees: Round) -> list[Round]:
    """Split a round of parallel trees into rounds of one tree per column."""
    trees_by_column = defaultdict(list)
    for pair in trees:
        trees_by_column[pair[0]].append(pair)
    return list(map(list, zip(*trees_by_column.values(), strict=True)))
