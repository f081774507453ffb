"""Builds a fitted `LGBMClassifier` from a classifier of this package."""

import contextlib
import copy
import re
from typing import Any, cast

import lightgbm as lgb
import numpy as np
from scipy import sparse

from boostproper.estimators.native import check_convertible, get_native_params, negate_constraints
from boostproper.lightgbm.model import LightGBMModel, get_feature_names, swap_booster_state

_CONSTRAINTS_PATTERN = re.compile(r"^(monotone_constraints=|\[monotone_constraints: ).*", re.MULTILINE)


def create_native_classifier(estimator: Any) -> lgb.LGBMClassifier:
    check_convertible(estimator)
    order = np.argsort(estimator.labels_)
    model = LightGBMModel(estimator)
    if model.task.is_multi_label:
        raise ValueError(
            f"the model is multi-label, with {model.task.columns} labels, but LGBMClassifier predicts one class per "
            "row: serve booster_, a native Booster whose predict returns the same probabilities"
        )
    booster = lgb.Booster(model_str=_format_reordered_model(model, order))
    native = _wrap_booster(booster, estimator.classes_, model.booster.best_iteration)
    params = get_native_params(estimator, estimator.get_params(deep=False))
    if params["objective"] is None:  # Setting it would clear `objective_`.
        del params["objective"]
    native.set_params(**params)
    native.best_score_.update(copy.deepcopy(model.booster.best_score))
    native.evals_result_.update(copy.deepcopy(estimator.evals_result_))
    return native


def _format_reordered_model(model: LightGBMModel, order: np.ndarray) -> str:
    """Return the text of a model whose class k is the class `order[k]` of `model`."""
    if order.tolist() == [1, 0]:
        text = model.format_model_text(model.scale_trees(-1.0, np.zeros(1)), None)
        return _CONSTRAINTS_PATTERN.sub(lambda line: negate_constraints(line[0]), text)
    columns = model.task.columns
    trees = [model.trees[start + column] for start in range(0, len(model.trees), columns) for column in order[:columns]]
    return model.format_model_text(trees, None)


def _wrap_booster(booster: lgb.Booster, classes: np.ndarray, best_iteration: int) -> lgb.LGBMClassifier:
    """`fit` is the only public way to make a fitted `LGBMClassifier`, so it runs on empty rows.

    A callback substitutes `booster` during that fit, so that a tracker which hooks it logs the real model.
    """

    def substitute_booster(env: lgb.callback.CallbackEnv) -> None:
        swap_booster_state(cast(lgb.Booster, env.model), booster)
        raise lgb.EarlyStopException(best_iteration - 1, [])

    y = classes.repeat(3)  # scikit-learn warns if most labels are distinct.
    X = sparse.csr_matrix((len(y), booster.num_feature()))
    native = lgb.LGBMClassifier(n_jobs=1)
    with contextlib.redirect_stdout(None):  # LightGBM reports that the features are constant.
        return native.fit(X, y, feature_name=get_feature_names(booster) or "auto", callbacks=[substitute_booster])
