"""Public functions that build new native LightGBM models from trained ones."""

from collections.abc import Iterable
from typing import Any

import lightgbm as lgb
from numpy.typing import ArrayLike

from boostproper.data.split import DataSplit
from boostproper.lightgbm.backend import BACKEND
from boostproper.lightgbm.model import LightGBMModel
from boostproper.lightgbm.segment_feature import LightGBMSegmentFeature
from boostproper.objectives.callables import Objective
from boostproper.training import model_editing


def finalize(booster: Any, obj: Objective) -> lgb.Booster:
    """Convert a model that was trained with a standalone objective into one that predicts probabilities.

    Parameters
    ----------
    booster : lightgbm.Booster or fitted estimator
        The trained model. It is not modified.
    obj : Objective
        The objective that it was trained with. Its link must be linear.

    Returns
    -------
    lightgbm.Booster
        A native logistic or softmax model, truncated to the best round.
    """
    return model_editing.finalize(LightGBMModel(booster), obj)


def calibrate(
    booster: Any,
    X: Any,
    y: ArrayLike,
    sample_weight: ArrayLike | None = None,
    *,
    init_score: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    pos_label: Any = None,
    by_class: bool = False,
    by: str | int | None = None,
) -> Any:
    """Fit a temperature and intercepts on held-out data, and fold them into the leaves of a copy of the model.

    Parameters
    ----------
    booster : lightgbm.Booster or fitted estimator
        A logistic or softmax tree model. It is not modified.
    X : array-like of shape (n_samples, n_features)
        Held-out features. The columns of a table are matched by name.
    y : array-like of shape (n_samples,) or (n_samples, n_columns)
        Labels, or target values for a regressor.
    sample_weight : array-like of shape (n_samples,), optional
        Row weights.
    init_score : array-like of shape (n_samples,) or (n_samples, n_columns), optional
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
    lightgbm.Booster or fitted estimator
        The calibrated copy: an estimator if `booster` is one.

    Raises
    ------
    ValueError
        If `X` is detected to contain training rows, or if `by` has a monotone constraint.
    """
    split = DataSplit(X, y, sample_weight, init_score, exposure=exposure)
    model = LightGBMModel(booster)
    feature = None if by is None else LightGBMSegmentFeature(model, by)
    return model_editing.calibrate(model, split, pos_label, by_class, feature)


def merge(boosters: Iterable[Any] | lgb.CVBooster, weights: ArrayLike | None = None) -> Any:
    """Merge models into one native model whose margins are the weighted mean of their margins.

    Parameters
    ----------
    boosters : iterable of lightgbm.Booster or fitted estimator, or lightgbm.CVBooster
        Models with the same objective, features, categories and classes.
        Each contributes the rounds up to its best round.
    weights : array-like of shape (n_models,), optional
        Non-negative weights, which are normalized to sum to 1. By default they are equal.

    Returns
    -------
    lightgbm.Booster or fitted estimator
        An estimator if every model with a positive weight is one, and otherwise a Booster.
    """
    return model_editing.merge(BACKEND, boosters.boosters if isinstance(boosters, lgb.CVBooster) else boosters, weights)


def shift_prior(booster: Any, odds_ratio: ArrayLike) -> Any:
    """Return a copy of a model with its predicted odds multiplied by `odds_ratio`.

    Parameters
    ----------
    booster : lightgbm.Booster or fitted estimator
        A logistic or softmax tree model. It is not modified.
    odds_ratio : float or array-like of shape (n_classes,) or (n_labels,)
        Positive factors. Pass r for a binary model that was trained on a fraction r of the negatives.
        A softmax model takes one factor per class, and a multi-label model one factor or one per label.

    Returns
    -------
    lightgbm.Booster or fitted estimator
        The shifted copy: an estimator if `booster` is one.
    """
    return model_editing.shift_prior(LightGBMModel(booster), odds_ratio)
