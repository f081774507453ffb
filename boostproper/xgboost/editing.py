"""Public functions that build new native XGBoost models from trained ones."""

import json
from collections.abc import Iterable
from functools import partial
from typing import Any

import xgboost as xgb
from numpy.typing import ArrayLike

from boostproper.data.dataset import read_labels_and_weights
from boostproper.data.provenance import contains_training_rows
from boostproper.data.split import DataSplit
from boostproper.objectives.callables import Objective
from boostproper.training import model_editing
from boostproper.xgboost.backend import BACKEND
from boostproper.xgboost.model import (
    RULE_ATTRIBUTE,
    XGBoostModel,
    has_rounds_after_best,
    read_base_margin,
    truncate_to_best_round,
)
from boostproper.xgboost.provenance import sample_matrix
from boostproper.xgboost.segment_feature import XGBoostSegmentFeature
from boostproper.xgboost.serialization import SerializedModel, to_scalar_round


def finalize(booster: xgb.Booster | xgb.XGBModel, obj: Objective) -> xgb.Booster:
    """Convert a model that was trained with a standalone objective into one that predicts probabilities.

    Parameters
    ----------
    booster : xgboost.Booster or fitted estimator
        The trained model. It is not modified.
    obj : Objective
        The objective that it was trained with. Its link must be linear.

    Returns
    -------
    xgboost.Booster
        A native logistic or softmax model, truncated to the best round.
    """
    model = XGBoostModel(booster)
    if not model.is_finalized:
        model = XGBoostModel(truncate_to_best_round(model.booster))
    result = model_editing.finalize(model, obj)
    result.set_attr(**{RULE_ATTRIBUTE: obj.rule.name})
    return result


def calibrate(
    booster: Any,
    X: Any,
    y: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    *,
    base_margin: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    pos_label: Any = None,
    by_class: bool = False,
    by: str | int | None = None,
) -> Any:
    """Fit a temperature and intercepts on held-out data, and fold them into the leaves of a copy of the model.

    Parameters
    ----------
    booster : xgboost.Booster or fitted estimator
        A logistic or softmax tree model. It is not modified.
    X : array-like of shape (n_samples, n_features) or DMatrix
        Held-out features. A DMatrix supplies the base margins, and the defaults of `y` and `sample_weight`.
    y : array-like of shape (n_samples,) or (n_samples, n_columns), optional
        Labels, or target values for a regressor.
    sample_weight : array-like of shape (n_samples,), optional
        Row weights.
    base_margin : array-like of shape (n_samples,) or (n_samples, n_columns), optional
        Base margins, if the model is served with them. They are not rescaled.
    exposure : float or array-like of shape (n_samples,), optional
        Required for a regressor that was trained with exposure.
    pos_label : optional
        The positive label of a binary `y`, for a model that does not record its labels.
    by_class : bool, default=False
        Also fit one slope per class, and keep the slopes if they lower the cross-validated log loss.
    by : str or int, optional
        The name or index of a feature of the model, with at most 5,000 distinct values in `X`. Each value gets its own
        intercept, shrunk towards the common one, in one additional round. Unseen and missing values get the common one.

    Returns
    -------
    xgboost.Booster or fitted estimator
        The calibrated copy: an estimator if `booster` is one.

    Raises
    ------
    ValueError
        If `X` is detected to contain training rows, or if `by` has a monotone constraint.
    """
    if isinstance(X, xgb.DMatrix):
        if base_margin is not None:
            raise ValueError("base_margin must be None when X is a DMatrix: set base_margin on it instead")
        if exposure is not None:
            raise ValueError("exposure becomes a feature, which cannot be added to a DMatrix: pass the features as X")
        label, weight = read_labels_and_weights(X)
        base_margin = read_base_margin(X)
        y = label if y is None and label.size else y
        sample_weight = weight if sample_weight is None else sample_weight
        if contains_training_rows(XGBoostModel(booster).checksums, partial(sample_matrix, X)):
            raise ValueError(model_editing.SEEN_ROWS_MESSAGE)
    split = DataSplit(X, y, sample_weight, base_margin, exposure=exposure)
    model = XGBoostModel(booster)
    feature = None if by is None else XGBoostSegmentFeature(model, by)
    result = model_editing.calibrate(model, split, pos_label, by_class, feature)
    if isinstance(result, xgb.Booster) and has_rounds_after_best(result):
        # The temperature was fitted to all the rounds.
        result.set_attr(best_iteration=str(result.num_boosted_rounds() - 1), best_score=None)
    return result


def merge(boosters: Iterable[Any], weights: ArrayLike | None = None) -> Any:
    """Merge models into one native model whose margins are the weighted mean of their margins.

    Parameters
    ----------
    boosters : iterable of xgboost.Booster or fitted estimator
        Models with the same objective, features, categories and classes.
        A Booster contributes all its rounds, and an estimator those up to its best round.
    weights : array-like of shape (n_models,), optional
        Non-negative weights, which are normalized to sum to 1. By default they are equal.

    Returns
    -------
    xgboost.Booster or fitted estimator
        An estimator if every model with a positive weight is one, and otherwise a Booster.
    """
    return model_editing.merge(BACKEND, boosters, weights)


def to_scalar_trees(booster: Any) -> Any:
    """Return a copy of a model with each vector-leaf tree replaced by one scalar tree per class.

    ONNX and SHAP require this form. Dropout weights are folded into the leaves.

    Parameters
    ----------
    booster : xgboost.Booster or fitted estimator
        A tree model. It is not modified.

    Returns
    -------
    xgboost.Booster or fitted estimator
        A copy with the same predictions: an estimator if `booster` is one.
    """
    model = XGBoostModel(booster)
    serialized = SerializedModel(model.booster).fold_dropout()
    serialized.rounds = list(map(to_scalar_round, serialized.rounds))
    result = serialized.to_booster()
    model.config["learner_train_param"]["multi_strategy"] = "one_output_per_tree"
    model.config["gradient_booster"]["tree_train_param"]["multi_projection_ratio"] = "1"
    result.load_config(json.dumps(json.loads(result.save_config()) | {"learner": model.config}, ensure_ascii=False))
    if model.estimator is None:
        return result
    model.estimator = model.wrap_in_estimator(model.booster).set_params(multi_strategy="one_output_per_tree")
    vars(model.estimator).get("kwargs", {}).pop("multi_projection_ratio", None)
    return model.wrap_in_estimator(result)


def shift_prior(booster: Any, odds_ratio: ArrayLike) -> Any:
    """Return a copy of a model with its predicted odds multiplied by `odds_ratio`.

    Parameters
    ----------
    booster : xgboost.Booster or fitted estimator
        A logistic or softmax tree model. It is not modified.
    odds_ratio : float or array-like of shape (n_classes,) or (n_labels,)
        Positive factors. Pass r for a binary model that was trained on a fraction r of the negatives.
        A softmax model takes one factor per class, and a multi-label model one factor or one per label.

    Returns
    -------
    xgboost.Booster or fitted estimator
        The shifted copy: an estimator if `booster` is one.
    """
    return model_editing.shift_prior(XGBoostModel(booster), odds_ratio)
