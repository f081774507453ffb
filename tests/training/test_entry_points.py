"""Every entry point grows the same trees as the standalone objective, so none ignores its rule."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

import boostproper as bp
from boostproper.comparison import inputs as comparison_problem
from boostproper.comparison.folds import Fold
from tests.boosters import predict_with_standalone_objective
from tests.problems import get_class_params, make_classification_data

pytestmark = pytest.mark.parametrize(
    ("classes", "rule"),
    [
        *((2, rule) for rule in ("brier", "exponential", "beta(0.5,2)", bp.from_weight(lambda p: 1 + 4 * p))),
        *((3, rule) for rule in ("brier", "exponential", "rps", "power(3)")),
    ],
    ids=str,
)


def make_weighted_data(classes):
    """The features are rounded, so that any subset of the rows has the same bins as the full dataset."""
    X, y = make_classification_data(3000, classes)
    return X.round().clip(-2, 2), y, np.random.default_rng(0).uniform(0.5, 2, len(y)).astype(np.float32)


def assert_matches_standalone_objective(actual, backend, rule, *arrays, **options):
    assert_allclose(actual, predict_with_standalone_objective(backend, rule, *arrays, **options), atol=1e-5)
    assert abs(actual - predict_with_standalone_objective(backend, "log", *arrays, **options)).max() > 0.01


def test_train_matches_the_standalone_objective(backend, classes, rule):
    X, y, weight = make_weighted_data(classes)
    model = backend.train(get_class_params(classes), backend.create_dataset(X, y, weight), rule=rule)
    actual = backend.predict(model, X)
    assert_matches_standalone_objective(actual, backend, rule, X, y, weight)


def test_estimator_matches_the_standalone_objective(backend, classes, rule):
    X, y, weight = make_weighted_data(classes)
    p = backend.create_classifier(rule=rule, learning_rate=0.3).fit(X, y, sample_weight=weight).predict_proba(X)
    assert_matches_standalone_objective(p[:, 1] if classes == 2 else p, backend, rule, X, y, weight)


def test_calibration_only_rescales_the_trees(backend, classes, rule):
    X, y, weight = make_weighted_data(classes)
    held_out = make_classification_data(classes=classes, seed=1)

    def train_model(calibrate):
        dataset = backend.create_dataset(X, y, weight)
        valid = backend.create_dataset(*held_out)
        return backend.train(get_class_params(classes), dataset, rule=rule, valid=valid, calibrate=calibrate)

    uncalibrated = train_model(calibrate=False)
    calibrated = train_model(calibrate=True)
    assert_matches_standalone_objective(backend.predict(uncalibrated, X), backend, rule, X, y, weight)
    expected = backend.predict(backend.module.calibrate(uncalibrated, *held_out), X)
    assert_allclose(backend.predict(calibrated, X), expected, atol=3e-4)


def test_cv_matches_the_standalone_objective(backend, classes, rule):
    X, y, weight = make_weighted_data(classes)
    folds = list(KFold(2).split(X))
    params = backend.default_params | get_class_params(classes)
    table = backend.run_cv(backend.module.cv, params, backend.create_dataset(X, y, weight), 10, folds, rule=rule)

    def compute_cv_loss(fold_rule):
        forecasts = [
            predict_with_standalone_objective(backend, fold_rule, X[i], y[i], weight[i], X_test=X[j]) for i, j in folds
        ]
        return np.mean([bp.Log().score(y[j], p, weight[j]) for p, (_, j) in zip(forecasts, folds, strict=True)])

    assert table[backend.get_log_loss_name(classes)][-1] == pytest.approx(compute_cv_loss(rule), rel=2e-6)
    assert compute_cv_loss(rule) != pytest.approx(compute_cv_loss("log"), rel=5e-5)


def test_compare_matches_the_standalone_objective(backend, classes, rule, monkeypatch):
    X, y, weight = make_weighted_data(classes)
    weight /= weight.mean()
    fold = Fold(*np.split(np.arange(len(y)), [2000, 2500]))
    monkeypatch.setattr(comparison_problem, "make_folds", lambda *_: ([fold], False))
    params = backend.default_params | {"n_estimators": 10, "early_stopping_rounds": None}
    result = bp.compare(X, y, [rule], backend.name, params=params, sample_weight=weight, calibrate=False)
    actual = result.probabilities[bp.rule(rule).name]
    training_arrays = X[fold.train], y[fold.train], weight[fold.train]
    assert_matches_standalone_objective(actual, backend, rule, *training_arrays, X_test=X[fold.test])
