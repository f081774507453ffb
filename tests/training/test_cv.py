"""`cv`, in both boosters."""

import lightgbm as lgb
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

import boostproper as bp
from tests.boosters import LightGBM
from tests.problems import get_class_params, make_classification_data

CLASS_COUNTS = pytest.mark.parametrize("classes", [2, 4])


@CLASS_COUNTS
def test_cv_matches_native_cv_and_stops_at_the_best_round(backend, classes):
    X, y = make_classification_data(classes=classes)
    X = X.round(1)
    folds = list(KFold(3).split(X))
    name = backend.get_log_loss_name(classes)
    # In round one, hessians can sum to exactly XGBoost's default of 1, and rounding would then decide a split.
    params = backend.default_params | get_class_params(classes)
    params |= {"min_child_weight": 0.93} if backend.name == "xgboost" else {}
    metric_params = {backend.metric_parameter: "auc" if classes == 2 else name}
    actual = backend.run_cv(backend.module.cv, params | metric_params, backend.create_dataset(X, y), 99, folds, 3)
    dataset = backend.create_dataset(X, y)
    expected = backend.run_cv(backend.native.cv, backend.get_native_params(params), dataset, 99, folds, 3)
    assert_allclose(actual[name], expected[name], rtol=1e-5)
    assert len(actual[name]) < 99
    options = {"rule": "brier", "stop_on": "brier"}
    brier = backend.run_cv(backend.module.cv, params, backend.create_dataset(X, y), 99, folds, 3, **options)["brier"]
    assert np.argmin(brier) == len(brier) - 1


def test_fpreproc_can_set_scale_pos_weight_per_fold(backend):
    X, y = make_classification_data()
    folds = list(KFold(3).split(X))

    def set_class_weight(train, test, params):
        return train, test, params | {"scale_pos_weight": 4}

    def run_cv(params, **options):
        dataset = backend.create_dataset(X, y)
        return backend.run_cv(backend.module.cv, params, dataset, 5, folds, rule="brier", **options)

    expected = run_cv(backend.default_params | {"scale_pos_weight": 4})
    assert run_cv(backend.default_params, fpreproc=set_class_weight) == expected


def test_lightgbm_folds_can_share_a_test_dataset():
    X, y = make_classification_data()
    order = np.argsort(y + np.random.default_rng(0).normal(size=len(y)))  # So that the folds' base rates differ.
    dataset = lgb.Dataset(X[order], y[order], free_raw_data=False)
    shared = dataset.create_valid(X, y)
    options = {"fpreproc": lambda fold, _, params: (fold, shared, params), "return_cvbooster": True}
    options |= {"rule": "brier", "eval_train_metric": True}
    result = bp.lightgbm.cv(LightGBM.default_params, dataset, 2, KFold(3), **options)
    expected = np.mean([bp.Brier().score(y, p) for p in result["cvbooster"].predict(X)])
    assert_allclose(result["valid brier-mean"][-1], expected, rtol=1e-6)


def test_lightgbm_cv_boosters_are_native_models():
    X, y = make_classification_data()
    folds = list(KFold(3).split(X))
    result = bp.lightgbm.cv(LightGBM.default_params, lgb.Dataset(X, y), 8, folds, rule="brier", return_cvbooster=True)
    boosters = result["cvbooster"].boosters
    scores = [bp.Brier().score(y[test], b.predict(X[test])) for b, (_, test) in zip(boosters, folds, strict=True)]
    assert_allclose(result["valid brier-mean"][-1], np.mean(scores), rtol=1e-6)
