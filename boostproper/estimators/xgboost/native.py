"""Builds a fitted `XGBClassifier` from a classifier of this package."""

import copy
import json
from typing import Any

import numpy as np
import xgboost as xgb
from scipy.special import expit

from boostproper.estimators.native import check_convertible, get_native_params
from boostproper.xgboost.model import XGBoostModel, base_score_to_margin
from boostproper.xgboost.serialization import Round, SerializedModel, get_leaf_width

NATIVE_CLASSES_ATTRIBUTE = "classes"  # `XGBClassifier` has only class indices, so its Booster records the labels.


def create_native_classifier(estimator: Any) -> xgb.XGBClassifier:
    check_convertible(estimator)
    order = np.argsort(estimator.labels_)
    model = XGBoostModel(estimator)
    model.require_probabilities()
    is_sorted = np.array_equal(order, np.arange(len(order)))
    params = get_native_params(estimator, estimator.get_params(deep=False))
    if model.task.columns == 1 and params["n_estimators"] is not None:
        # onnxmltools takes trees // n_estimators as the class count, and so would misread a merged binary model.
        params["n_estimators"] = max(params["n_estimators"], model.booster.num_boosted_rounds())

    native = xgb.XGBClassifier(**params)
    native.load_model((model.booster if is_sorted else _reorder_classes(model, order)).save_raw("ubj"))
    for name in ("booster", "feature_types", "enable_categorical"):  # `load_model` overwrites them, unlike `fit`.
        setattr(native, name, params[name])
    # An explicit `base_score` stays the model's, because a later `set_params` applies it to the Booster.
    if params["base_score"] is None:
        native.base_score = None
    native.evals_result_ = copy.deepcopy(getattr(estimator, "evals_result_", None))

    booster = native.get_booster()
    booster.set_param({"device": native.device})
    booster.set_attr(**{name: None for name in booster.attributes() if name.startswith("boostproper_")})
    booster.set_attr(**{NATIVE_CLASSES_ATTRIBUTE: json.dumps(estimator.classes_.tolist(), default=str)})
    if estimator.coding_:
        booster.feature_names = [_get_source_name(feature.source) for feature in estimator.coding_.features]
    return native


def _get_source_name(source: object) -> str:
    """Return the feature name that XGBoost gives to the column `source`, which `coding_` may have renamed."""
    name = " ".join(map(str, source)) if isinstance(source, tuple) else str(source)  # A MultiIndex has tuples.
    if any(character in name for character in "[]<"):
        raise ValueError(
            f"coding_ renames the column {source!r}, because XGBoost rejects [, ] and < in feature names, and a native "
            "estimator cannot do that: rename the column before calling compare"
        )
    return name


def _reorder_classes(model: XGBoostModel, order: np.ndarray) -> xgb.Booster:
    """Return a Booster whose class k is the class `order[k]` of `model`."""
    serialized = SerializedModel(model.booster).fold_dropout()
    if len(order) == 2:
        base_score = expit(-model.initial_margin)
        # Near 1, a float32 base_score is too coarse to hold the negated intercept, so the first tree adds the rest.
        serialized.map_leaves(-1.0, -model.initial_margin - base_score_to_margin(base_score, True, 1))
    else:
        base_score = model.initial_margin[order]
        serialized.rounds = [_reorder_round(trees, order) for trees in serialized.rounds]
    serialized.learner["learner_model_param"]["base_score"] = json.dumps(base_score.astype(np.float32).tolist())
    return serialized.to_booster()


def _reorder_round(trees: Round, order: np.ndarray) -> Round:
    new_columns = np.argsort(order).tolist()
    reordered: Round = []
    for column, tree in trees:
        if get_leaf_width(tree) == 1:
            reordered.append((new_columns[column], tree))
            continue
        # With `multi_projection_ratio`, the node weights do not have a column per class.
        has_class_weights = len(tree["base_weights"]) == len(tree["left_children"]) * len(order)
        fields = ["leaf_weights", "base_weights"] if has_class_weights else ["leaf_weights"]
        reordered.append((0, tree | {name: tree[name].reshape(-1, len(order))[:, order].ravel() for name in fields}))
    return sorted(reordered, key=lambda pair: pair[0])
