"""The Booster subclass through which a session runs its rounds inside `xgboost.train`."""

import copy
import gc
import pickle

import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal

import boostproper as bp
from tests.boosters import XGBoost
from tests.problems import make_classification_data

BACKEND = XGBoost()


class ReplaceModel(xgb.callback.TrainingCallback):
    def __init__(self, replace):
        self.replace = replace

    def before_training(self, model):
        return self.replace(model)


def make_counting_subclass(calls):
    class CountingBooster(xgb.Booster):
        def update(self, *arguments, **options):
            calls.append("update")
            super().update(*arguments, **options)

        def eval_set(self, *arguments, **options):
            calls.append("eval_set")
            return super().eval_set(*arguments, **options)

    return lambda model: CountingBooster(model_file=model)


def test_xgboost_loop_runs_the_subclass_that_before_training_returns():
    calls = []
    callbacks = [ReplaceModel(make_counting_subclass(calls))]
    xgb.train(BACKEND.default_params, BACKEND.create_dataset(*make_classification_data()), 2, callbacks=callbacks)
    assert calls == ["update", "eval_set"] * 2


def test_callers_subclass_still_gets_its_update_calls():
    (X, y), calls = make_classification_data(), []
    callbacks = [ReplaceModel(make_counting_subclass(calls))]
    actual, expected = (
        BACKEND.train({}, BACKEND.create_dataset(X, y), 3, rule="brier", callbacks=c) for c in (callbacks, [])
    )
    assert calls.count("update") == 3
    assert_allclose(BACKEND.predict(actual, X), BACKEND.predict(expected, X), atol=1e-6)


def test_callback_can_replace_the_fold_boosters_of_cv():
    dataset = BACKEND.create_dataset(*make_classification_data())

    def replace_fold_boosters(model):
        for fold in model.cvfolds:
            fold.bst = fold.bst.copy()
        return model

    actual, expected = (
        bp.xgboost.cv(BACKEND.default_params, dataset, 3, rule="brier", callbacks=callbacks)
        for callbacks in ([ReplaceModel(replace_fold_boosters)], [])
    )
    assert_allclose(actual, expected, atol=1e-6)


def test_hook_that_replaces_the_model_is_refused(monkeypatch):
    train = xgb.train
    replace_model = ReplaceModel(lambda model: xgb.Booster(model_file=model))
    monkeypatch.setattr(xgb, "train", lambda *a, callbacks, **k: train(*a, callbacks=[*callbacks, replace_model], **k))
    with pytest.raises(RuntimeError, match="replaced the model in before_training"):
        BACKEND.train({}, BACKEND.create_dataset(*make_classification_data()), rule="brier")


def test_copies_and_the_result_are_plain_boosters():
    (X, y), models = make_classification_data(), []

    def keep_models(model, _):
        models[:] = [model, model.copy(), copy.deepcopy(model), pickle.loads(pickle.dumps(model)), model[:]]
        assert b"boostproper.xgboost" not in pickle.dumps(model)

    result = BACKEND.train(
        {}, BACKEND.create_dataset(X, y), 3, rule="brier", callbacks=[BACKEND.create_callback(keep_models)]
    )
    assert [type(model) for model in (result, *models[1:])] == [xgb.Booster] * 5
    expected = BACKEND.predict(result, X)
    del result
    gc.collect()  # The callback's own reference must keep the model alive.
    for model in models:
        assert_array_equal(BACKEND.predict(model, X), expected)


def test_callback_can_evaluate_the_model():
    (X, y), lines = make_classification_data(), []
    dataset = BACKEND.create_dataset(X, y)

    def evaluate_model(model, index):
        lines.append(model.eval_set([(dataset, "all")], index, lambda margin, _: ("mean", np.mean(margin))))

    model = bp.xgboost.train(BACKEND.default_params, dataset, 2, callbacks=[BACKEND.create_callback(evaluate_model)])
    assert_allclose(float(lines[-1].rpartition("all-mean:")[2]), BACKEND.predict(model, X, raw=True).mean(), rtol=1e-5)
