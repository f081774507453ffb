"""A session outside the booster's loop, and the threads that it takes from the booster."""

import dataclasses

import pytest
import xgboost as xgb
from numpy.testing import assert_array_equal

import boostproper as bp
from boostproper.compute import chunks
from boostproper.training.config import TrainingOptions
from boostproper.training.factory import create_session, load_training_data
from boostproper.training.folds import wrap_native_datasets
from boostproper.xgboost.booster import XGBoostAdapter
from boostproper.xgboost.config import resolve_config
from tests.problems import get_class_params, make_classification_data


@pytest.mark.parametrize("trees", ["per_class", "shared"])
def test_rounds_alone_give_the_model_of_train_and_evaluate_changes_nothing(trees):
    (X, y), params = make_classification_data(classes=3), {"num_class": 3, "nthread": 1}
    train, valid = xgb.DMatrix(X, y), xgb.DMatrix(*make_classification_data(classes=3, seed=1))
    config = resolve_config(params, TrainingOptions("brier", trees, calibrate=True))
    loaded = load_training_data(config, wrap_native_datasets(train, [(valid, "valid")]))
    booster = xgb.Booster(config.get_native_params(loaded.states[loaded.data.train].targets.prior), [train, valid])
    session = create_session(config, XGBoostAdapter(booster), loaded, None)
    for round_index in range(5):
        session.run_round()
        scores = [session.evaluate(loaded.calibration_set) for _ in range(round_index)]  # Never, then repeatedly.
    assert scores == [scores[0]] * 4

    log = {}
    options = {"rule": "brier", "trees": trees, "calibrate": True, "evals_result": log, "verbose_eval": False}
    expected = bp.xgboost.train(params, train, 5, evals=[(valid, "valid")], **options)
    assert {score.name: score.value for score in scores[0]} == {
        name: values[-1] for name, values in log["valid"].items()
    }
    actual = session.finalize_model(session.booster.read_model()).booster
    assert_array_equal(actual.predict(xgb.DMatrix(X)), expected.predict(xgb.DMatrix(X)))


def test_config_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        resolve_config({}, TrainingOptions()).calibrate = True


@pytest.mark.parametrize(("classes", "trees"), [(2, "per_class"), (5, "per_class"), (5, "shared"), (5, "ordered")])
def test_passes_use_the_boosters_thread_count_and_give_the_same_model(backend, monkeypatch, classes, trees):
    X, y = make_classification_data(1003, classes)
    for name, value in {"MARGINS_PER_CHUNK": 64, "MIN_ROWS_PER_CHUNK": 64}.items():
        monkeypatch.setattr(chunks, name, value)

    def predict_probabilities():
        params = get_class_params(classes) | {"nthread" if backend.name == "xgboost" else "num_threads": 3}
        params |= {"deterministic": True, "force_col_wise": True} if backend.name == "lightgbm" else {}
        valid = backend.create_dataset(*make_classification_data(500, classes, seed=1))
        model = backend.train(params, backend.create_dataset(X, y), 4, trees=trees, valid=valid, calibrate=True)
        return backend.predict(model, X)

    serial = predict_probabilities()
    thread_counts, run_tasks = set(), chunks.run_tasks
    monkeypatch.setattr(chunks, "MIN_PARALLEL_MARGINS", 0)
    monkeypatch.setattr(chunks, "run_tasks", lambda tasks, count: thread_counts.add(count) or run_tasks(tasks, count))
    assert_array_equal(predict_probabilities(), serial)
    assert thread_counts == {3}
