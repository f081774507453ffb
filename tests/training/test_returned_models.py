"""Returned, continued and edited models match the model that was trained."""

import pickle

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import boostproper as bp
from tests.boosters import LightGBM, XGBoost
from tests.problems import get_class_params, make_classification_data

CLASS_COUNTS = pytest.mark.parametrize("classes", [2, 3])


@CLASS_COUNTS
@pytest.mark.parametrize("calibrate", [False, True])
def test_wrapped_native_train_returns_the_finalized_model(backend, monkeypatch, classes, calibrate):
    X, y = make_classification_data(classes=classes)
    original = backend.native.train
    predictions = []

    def record_model(*arguments, **options):
        predictions.append(backend.predict(backend.reload_model(model := original(*arguments, **options)), X))
        return model

    monkeypatch.setattr(backend.native, "train", record_model)
    options = {"rule": "brier", "calibrate": calibrate}
    valid = backend.create_dataset(*make_classification_data(classes=classes, seed=1))
    dataset = backend.create_dataset(X, y)
    model = backend.train(get_class_params(classes), dataset, 99, valid=valid, early_stopping_rounds=3, **options)
    p = backend.create_classifier(**options).fit(X, y).predict_proba(X)
    assert_array_equal(predictions, [backend.predict(model, X), p[:, 1] if classes == 2 else p])


def test_lightgbm_model_is_finalized_when_an_injected_callback_stops_training(monkeypatch):
    backend = LightGBM()
    X, y = make_classification_data(seed=1)
    original = lgb.train

    def stop(env):
        if env.iteration == 5:
            raise lgb.EarlyStopException(3, env.evaluation_result_list)

    expected = backend.predict(backend.train({}, backend.create_dataset(X, y), 4, rule="brier"), X)
    monkeypatch.setattr(lgb, "train", lambda *a, callbacks, **k: original(*a, callbacks=[*callbacks, stop], **k))
    assert_allclose(backend.predict(backend.train({}, backend.create_dataset(X, y), 9, rule="brier"), X), expected)


def test_stale_best_iteration_does_not_truncate_the_model(backend):
    X, y = make_classification_data()
    X_valid, y_valid = make_classification_data(seed=1)
    dataset = backend.create_dataset(X, y)
    stopped = backend.train({}, dataset, 99, valid=backend.create_dataset(X_valid, y_valid), early_stopping_rounds=3)
    longer = backend.train_native({}, backend.create_dataset(X, y), 20, init=stopped)
    for edited in (backend.module.shift_prior(longer, 1), backend.module.finalize(longer, backend.module.objective())):
        assert_allclose(backend.predict(edited, X), backend.predict(longer, X), atol=1e-6)
    calibrated = backend.module.calibrate(longer, X_valid, y_valid)
    assert backend.count_rounds(calibrated) == backend.count_rounds(longer)
    assert calibrated.best_iteration in (0, backend.count_rounds(longer) - 1)


def test_xgboost_continues_training_on_a_label_matrix():
    backend = XGBoost()
    X = make_classification_data()[0]
    dataset = backend.create_dataset(X, softmax(X[:, :3], axis=1))
    continued = backend.train({}, dataset, 4, rule="brier", init=backend.train({}, dataset, 4, rule="brier"))
    expected = backend.predict(backend.train({}, dataset, 8, rule="brier"), X)
    assert_allclose(backend.predict(continued, X), expected, atol=1e-5)


@pytest.mark.parametrize("from_file", [False, True])
def test_xgboost_inherits_scale_pos_weight(from_file):
    backend = XGBoost()
    X, y = make_classification_data()
    first = backend.train_native({"scale_pos_weight": 4}, backend.create_dataset(X, y), 2)
    first = first.save_raw() if from_file else first
    actual = backend.train({}, backend.create_dataset(X, y), init=first)
    expected = backend.train_native({}, backend.create_dataset(X, y), init=first)
    assert_allclose(backend.predict(actual, X), backend.predict(expected, X), atol=2e-6)


@pytest.mark.filterwarnings("ignore:.*booster=dart")
@pytest.mark.parametrize("dropout", [{"rate_drop": 0.3}, {"one_drop": "true"}])
@pytest.mark.parametrize("is_inherited", [False, True])
def test_xgboost_detects_explicit_and_inherited_dropout(dropout, is_inherited):
    backend = XGBoost()
    X, y = make_classification_data(seed=1)
    dataset = XGBoost().create_dataset(*make_classification_data())
    params = {"booster": "dart", "max_depth": 8, "eta": 1} | dropout
    options = {
        "valid": backend.create_dataset(X, y),
        "early_stopping_rounds": 8,
        "init": backend.train(params, dataset, 1) if is_inherited else None,
    }
    model = backend.train({"max_depth": 8} if is_inherited else params, dataset, 200, **options)
    assert backend.count_rounds(model) < 190
    assert_allclose(model.best_score, bp.Log().score(y, backend.predict(model, X)), rtol=1e-5)


@CLASS_COUNTS
@pytest.mark.parametrize("factory_name", ["create_classifier", "create_native_classifier"])
def test_editing_an_estimator_returns_an_estimator(backend, classes, factory_name):
    X, y = make_classification_data(classes=classes)
    X_valid, y_valid = make_classification_data(classes=classes, seed=1)
    estimator = getattr(backend, factory_name)(learning_rate=0.5)
    backend.fit_with_early_stopping(estimator, X, y, X_valid, y_valid)
    X, y = make_classification_data(classes=classes, seed=2)
    before = estimator.predict_proba(X)
    ratio = np.arange(1, classes + 1)
    shifted = backend.module.shift_prior(estimator, ratio)
    calibrated = backend.module.calibrate(estimator, X, y)
    assert type(shifted) is type(calibrated) is type(estimator)
    assert_allclose(shifted.predict_proba(X), before * ratio / (before @ ratio)[:, None], atol=1e-6)
    assert_array_equal(shifted.predict(X), shifted.predict_proba(X).argmax(axis=1))
    assert bp.Log().score(y, pickle.loads(pickle.dumps(calibrated)).predict_proba(X)) < bp.Log().score(y, before)
    assert_array_equal(estimator.predict_proba(X), before)


@pytest.mark.parametrize("character", ["\u2028", "\x0c", "\x85", "\x1c", "é"])
def test_control_and_non_ascii_characters_in_feature_names_are_preserved(backend, character):
    X, y = make_classification_data()
    X = pd.DataFrame(X).add_prefix(f"a{character}")
    actual, expected = (train({}, backend.create_dataset(X, y)) for train in (backend.train, backend.train_native))
    shifted = backend.reload_model(backend.module.shift_prior(actual, 1))
    assert_allclose(backend.predict(shifted, X), backend.predict(expected, X), atol=2e-6)
    models = shifted, backend.reload_model(expected)
    names = [model.feature_names if backend.name == "xgboost" else model.feature_name() for model in models]
    assert names[0] == names[1]


@CLASS_COUNTS
def test_lightgbm_continues_on_a_batch_too_small_to_split(classes):
    backend = LightGBM()
    X, y = make_classification_data(classes=classes)
    log = {}
    first = backend.train(get_class_params(classes), backend.create_dataset(X, y), rule="brier")
    batch = lgb.Dataset(X[:12], y[:12])
    valid = lgb.Dataset(X, y)
    model = backend.train({}, batch, 2, rule="brier", init=first, valid=valid, log=log)
    assert_allclose(model.predict(X), first.predict(X))
    assert_allclose(log["valid"]["brier"], bp.Brier().score(y, first.predict(X)), rtol=1e-6)
