"""The estimator's own traversal returns exactly what `Booster.predict` does, and otherwise defers to it."""

import tracemalloc

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import boostproper as bp
from boostproper.lightgbm import shared_tree_predictor
from boostproper.traversal import bins, forest
from tests.traversal.models import make_features


@pytest.fixture(autouse=True)
def _lower_thresholds(monkeypatch):
    for name, value in {"MIN_TREE_COUNT": 1, "MIN_ROW_COUNT": 1, "_BATCH_ROW_COUNT": 250}.items():
        monkeypatch.setattr(shared_tree_predictor, name, value)


def fit_model(X, **options):
    y = np.random.default_rng(1).integers(3, size=X.shape[0])
    params = {"trees": "shared", "n_estimators": 12, "min_child_samples": 3, "n_jobs": 1, "verbosity": -1}
    return bp.ProperLGBMClassifier(**params).fit(X, y, **options)


def make_frame(rng):
    frame = pd.DataFrame(make_features(rng)).add_prefix("x").astype({"x1": "Int8", "x2": "float32"})
    return frame.assign(x0=pd.Categorical(rng.choice(list("abcdefgh"), len(frame))))


def predict_without_booster(model, X, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(lgb.Booster, "predict")
        return model.predict_proba(X, **options)


@pytest.mark.parametrize("kind", ["array", "frame", "csr", "csc"])
def test_predictions_equal_the_boosters(kind, rng):
    converters = {"array": np.asarray, "csr": sparse.csr_matrix, "csc": sparse.csc_matrix}
    X = make_frame(rng) if kind == "frame" else converters[kind](make_features(rng))
    model = fit_model(X)
    if kind == "frame":
        X["x0"] = X["x0"].cat.set_categories(list("zhgfedc"))
    for rows in (X, X[:20], X[:1]):
        for options in ({}, {"raw_score": True}, *({"num_iteration": n} for n in (5, 0, -1, 99))):
            assert_array_equal(predict_without_booster(model, rows, **options), model.stock_.predict(rows, **options))
    assert_array_equal(predict_without_booster(model, X, num_threads=3), model.stock_.predict(X))


def test_best_iteration_is_only_the_default(rng):
    X = make_features(rng)
    model = fit_model(X)
    model.booster_.best_iteration = 4
    for options in ({}, {"num_iteration": 9}):
        assert_array_equal(predict_without_booster(model, X, **options), model.stock_.predict(X, **options))


@pytest.mark.parametrize("thread_count", [1, 3])
def test_thread_count_is_the_estimators(thread_count, rng, monkeypatch):
    X, thread_counts = make_features(rng), []
    model = fit_model(X).set_params(n_jobs=thread_count)
    monkeypatch.setattr(shared_tree_predictor, "run_tasks", lambda _, count: thread_counts.append(count))
    monkeypatch.setattr("boostproper.compute.cpu.get_default_thread_count", lambda: 7)
    for options in ({}, {"n_jobs": 2}, {"num_threads": 0}):
        model.predict_proba(X, **options)
    assert thread_counts == [thread_count, 2, 7]


def test_negative_zero_tolerance_in_csr_matrix(rng):
    X = make_features(rng)
    model = fit_model(X)
    X = sparse.csr_matrix(np.where(rng.random(X.shape) < 0.5, -forest.ZERO_TOLERANCE, X))
    assert_array_equal(model.predict_proba(X), model.stock_.predict(X))


@pytest.mark.parametrize(("module", "limit"), [(forest, "MAX_LEAF_COUNT"), (bins, "MAX_EDGE_COUNT")])
def test_model_beyond_the_limits_predicts(module, limit, rng, monkeypatch):
    monkeypatch.setattr(module, limit, 4)
    X = make_features(rng)
    model = fit_model(X)
    assert_array_equal(model.predict_proba(X), model.stock_.predict(X))


def test_feature_that_became_categorical_predicts(rng):
    X = rng.integers(9, size=(600, 2)).astype(float)
    model = fit_model(X, init_model=fit_model(X), categorical_feature=[0])
    assert_array_equal(model.predict_proba(X), model.stock_.predict(X))


def test_invalid_frames_raise_the_boosters_errors(rng):
    frame = make_frame(rng)
    model = fit_model(frame)
    for columns, message in (
        ({"x3": "1.5"}, "pandas dtypes must be int, float or bool"),
        ({"x3": pd.Timestamp(0)}, "could not be promoted"),
        ({"x0": 1.0}, "categorical_feature do not match"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            model.predict_proba(frame.assign(**columns))


def test_frame_with_too_few_columns_raises(rng):
    X = make_features(rng)
    with pytest.raises(lgb.basic.LightGBMError, match=r"number of features in data \(5\)"):
        fit_model(X).predict_proba(pd.DataFrame(X[:, :5]))


def test_small_model_is_traversed_only_for_many_rows(rng, monkeypatch):
    monkeypatch.setattr(shared_tree_predictor, "MIN_TREE_COUNT", 1000)
    booster = fit_model(make_features(rng)).booster_
    assert shared_tree_predictor.get_shared_tree_predictor(booster, 10_000) is None
    assert shared_tree_predictor.get_shared_tree_predictor(booster, 1_000_000) is not None


def test_memory_is_bounded_by_the_batch(rng):
    model = fit_model(make_features(rng))
    X = make_features(rng, 50_000)
    model.predict_proba(X[:500])
    tracemalloc.start()
    try:
        result = model.predict_proba(X, num_threads=1)
        peak_size = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_size < result.nbytes + 10 * len(X)  # The leaf indices of all rows would take 24 bytes each.
