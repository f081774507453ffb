"""User callbacks: the model that they receive, and the changes that they can make."""

import copy
import pickle

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose
from scipy.special import softmax

import boostproper as bp
from tests.boosters import LightGBM, XGBoost
from tests.problems import get_class_params, make_classification_data

CLASS_COUNTS = pytest.mark.parametrize("classes", [2, 3])


@pytest.mark.parametrize("field", ["weight", "label"])
@pytest.mark.parametrize("round_index", [0, 3])
@pytest.mark.parametrize("classes", [2, 3])
def test_callback_can_set_weights_and_labels(backend, rng, field, round_index, classes):
    X, y = make_classification_data(classes=classes)
    logs = ({}, {})
    weight = rng.uniform(0.5, 2, len(y))
    new_values = weight * (1 + 3 * y) if field == "weight" else np.where(X[:, 3] > 1, 0, y)

    def train_and_predict(train, log):
        dataset = backend.create_dataset(X.round(1), y, weight)
        valid = backend.create_dataset(X, y, weight)

        def update_datasets(model, index):
            for target in (dataset, valid) if index == round_index else ():
                getattr(target, f"set_{field}")(new_values)

        callbacks = [backend.create_callback(update_datasets, before=True)]
        model = train(get_class_params(classes), dataset, 6, valid=valid, log=log, callbacks=callbacks)
        return backend.predict(model, X)

    if backend.name == "lightgbm" and classes == 3:
        # LightGBM's softmax caches the labels, so the expected model is trained in two stages.
        original = backend.create_dataset(X.round(1), y, weight)
        first = backend.train_native({"num_class": 3}, original, round_index) if round_index else None
        dataset = backend.create_dataset(X.round(1), *((y, new_values) if field == "weight" else (new_values, weight)))
        actual = train_and_predict(backend.train, {})
        native_model = backend.train_native({"num_class": 3}, dataset, 6 - round_index, init=first)
        assert_allclose(actual, native_model.predict(X), atol=2e-6)
        return
    expected = train_and_predict(backend.train_native, logs[1])
    assert_allclose(train_and_predict(backend.train, logs[0]), expected, atol=2e-6)
    if backend.name == "xgboost" or field == "label":  # LightGBM's metrics keep dividing by the old total weight.
        assert_allclose(*(log["valid"][backend.get_log_loss_name(classes)] for log in logs), rtol=1e-5)


def test_xgboost_callback_can_set_scale_pos_weight():
    backend = XGBoost()
    X, y = make_classification_data()
    callbacks = [backend.create_callback(lambda model, index: model.set_param("scale_pos_weight", 1 + index))]
    actual = backend.train({}, backend.create_dataset(X, y), callbacks=callbacks)
    expected = backend.train_native({}, backend.create_dataset(X, y), callbacks=callbacks)
    assert_allclose(backend.predict(actual, X), backend.predict(expected, X), atol=2e-6)


@CLASS_COUNTS
@pytest.mark.parametrize("calibrate", [False, True])
def test_callback_can_copy_and_save_the_current_model(backend, classes, calibrate, tmp_path):
    X, y = make_classification_data(classes=classes, seed=1, shift=-3)
    log = {}
    scores = []

    def record_model(model, index):
        assert isinstance(model, backend.native.Booster)
        model.save_model(tmp_path / f"{index}.json")
        loaded = backend.load_model(tmp_path / f"{index}.json")
        copies = [model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)), loaded]
        scores.append([bp.Brier().score(y, backend.predict(booster, X)) for booster in copies])

    dataset = backend.create_dataset(*make_classification_data(classes=classes, shift=-3))
    options = {"rule": "brier", "calibrate": calibrate, "valid": backend.create_dataset(X, y), "log": log}
    backend.train(get_class_params(classes), dataset, 4, callbacks=[backend.create_callback(record_model)], **options)
    assert_allclose(scores, np.repeat(log["valid"]["brier"], 4).reshape(4, 4), rtol=1e-5)


@CLASS_COUNTS
def test_resuming_from_a_checkpoint_gives_the_same_model(backend, classes, tmp_path):
    X, y = make_classification_data(classes=classes, shift=-3)
    path = str(tmp_path / "checkpoint.json")
    save = backend.create_callback(lambda model, index: index == 3 and model.save_model(path))
    dataset = backend.create_dataset(X, y)
    full_model = backend.train(get_class_params(classes), dataset, 8, rule="brier", callbacks=[save])
    resumed = backend.train({}, backend.create_dataset(X, y), 4, rule="brier", init=path)
    assert_allclose(backend.predict(resumed, X), backend.predict(full_model, X), atol=1e-5)


def test_lightgbm_early_stopping_subclass_receives_probabilities():
    X, y = make_classification_data(shift=-3)
    means = []

    class RecordingEarlyStopping(type(lgb.early_stopping(1))):
        def __call__(self, env):
            means.append(env.model.predict(X).mean())
            super().__call__(env)

    dataset = lgb.Dataset(X, y)
    valid = lgb.Dataset(*make_classification_data(seed=1, shift=-3))
    options = {"valid_sets": [dataset, valid], "valid_names": ["own", "valid"], "rule": "brier"}
    actual, expected = (
        bp.lightgbm.train(LightGBM.default_params, dataset, 20, callbacks=[callback_type(99, verbose=False)], **options)
        for callback_type in (RecordingEarlyStopping, lgb.early_stopping)
    )
    assert actual.best_iteration == expected.best_iteration < 20
    assert_allclose(means, y.mean(), rtol=0.2)


def test_lightgbm_callbacks_receive_probabilities_and_cannot_read_raw_scores():
    X, y = make_classification_data(shift=-3)
    means = []
    record_model = LightGBM().create_callback(lambda folds, _: means.append(np.mean(folds.predict(X))))
    bp.lightgbm.cv(LightGBM.default_params, lgb.Dataset(X, y), 2, nfold=2, rule="brier", callbacks=[record_model])
    assert_allclose(means, y.mean(), rtol=0.2)
    with pytest.raises(AttributeError, match="cannot use eval_train"):
        LightGBM().train({}, lgb.Dataset(X, y), callbacks=[lambda env: env.model.eval_train()])


def test_xgboost_checkpoints_predict_probabilities_with_a_label_matrix(tmp_path):
    backend = XGBoost()
    X = make_classification_data()[0]
    dataset = backend.create_dataset(X, softmax(X[:, :3], axis=1))
    backend.train({}, dataset, 5, rule="brier", callbacks=[xgb.callback.TrainingCheckPoint(tmp_path, interval=2)])
    expected = backend.predict(backend.train({}, dataset, 3, rule="brier"), X)
    assert_allclose(backend.predict(backend.load_model(tmp_path / "model_2.ubj"), X), expected, atol=1e-6)
