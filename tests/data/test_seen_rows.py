"""Rows that a model was trained on neither stop nor calibrate it, and rows that repeat by chance still do."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost as xgb
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold

import boostproper as bp
from boostproper.data import provenance
from boostproper.data.duplicates import find_copy_sources, find_seen_rows
from boostproper.data.row_hashes import RowHashes, get_sample_indices, hash_rows
from tests.boosters import XGBoost

generator = np.random.default_rng(0)
X = generator.normal(size=(3000, 4))
VALUES = X[:, 0] + generator.normal(size=3000)
Y = (VALUES > 0) * 1
TRAIN = slice(0, 1000)
VALID = slice(1000, 1500)
TEST = slice(1500, None)
SHUFFLED = generator.permutation(1000)
SEEN_INDICES = {"copy": np.arange(1000), "shuffled": SHUFFLED, "half": np.arange(500), "few": np.arange(30)}
parametrize_seen_rows = pytest.mark.parametrize("rows", SEEN_INDICES.values(), ids=SEEN_INDICES)
DEEP_TREE_PARAMS = {"n_estimators": 100, "max_depth": 6, "learning_rate": 0.3}


def compute_test_loss(model):
    return log_loss(Y[TEST], model.predict_proba(X[TEST]))


def make_discrete_data(rng, row_count, levels, strength):
    features = rng.integers(0, levels, (row_count, 4))
    return features, (strength * (features[:, 0] - levels / 2 + 0.5) + rng.logistic(size=row_count) > 0) * 1


@parametrize_seen_rows
def test_regressor_ignores_an_evaluation_set_of_training_rows(backend, rows):
    backend.fit(
        model := backend.create_regressor(n_bins=16), X[TRAIN], VALUES[TRAIN], eval_set=[(X[rows], VALUES[rows])]
    )
    assert_allclose(
        model.predict(X), backend.create_regressor(n_bins=16).fit(X[TRAIN], VALUES[TRAIN]).predict(X), atol=1e-5
    )


@parametrize_seen_rows
@pytest.mark.parametrize("options", [{"calibrate": True}, {"early_stopping_rounds": 5}], ids=str)
def test_classifier_ignores_an_evaluation_set_of_training_rows(backend, rows, options):
    logs = backend.fit(model := backend.create_classifier(**options), X[TRAIN], Y[TRAIN], eval_set=[(X[rows], Y[rows])])
    assert_allclose(
        model.predict_proba(X), backend.create_classifier(**options).fit(X[TRAIN], Y[TRAIN]).predict_proba(X)
    )
    assert len(logs) == 2


@pytest.mark.parametrize("order", [["valid", "seen"], ["seen", "valid"], ["all"]], ids=str)
@pytest.mark.parametrize("rounds", [12, 100])
def test_only_the_unseen_rows_stop_and_calibrate(backend, order, rounds):
    def fit(names):
        rows = {"valid": VALID, "seen": slice(0, 700), "all": slice(0, 1500)}
        model = backend.create_classifier(
            calibrate=True, early_stopping_rounds=11, **DEEP_TREE_PARAMS | {"n_estimators": rounds}
        )
        backend.fit(model, X[TRAIN], Y[TRAIN], eval_set=[(X[rows[name]], Y[rows[name]]) for name in names])
        return model.predict_proba(X)

    assert_array_equal(fit(order), fit(["valid"]))


def test_seen_rows_are_found_under_other_column_and_category_orders(backend):
    frame = pd.DataFrame(X).add_prefix("x").assign(x1=pd.cut(X[:, 1], 4, labels=list("abcd")).as_unordered())
    seen = frame[:500].assign(x1=frame["x1"].cat.reorder_categories(list("dcba"))).iloc[:, ::-1]
    model = backend.create_classifier(
        calibrate=True, **({"enable_categorical": True} if backend.name == "xgboost" else {})
    )
    backend.fit(model, frame[TRAIN], Y[TRAIN], eval_set=[(seen, Y[:500])])
    assert model.oof_proba_.shape == (1000, 2)


def test_oversampling_before_the_split_does_not_calibrate(backend, rng):
    positives = np.flatnonzero(VALUES[:1500] > 2)
    rows = rng.permutation(np.r_[np.flatnonzero(VALUES[:1500] <= 2), positives.repeat(12)])
    train, valid = np.array_split(rows, [2000])
    model = backend.create_classifier(calibrate=True, **DEEP_TREE_PARAMS)
    backend.fit(model, X[train], VALUES[train] > 2, eval_set=[(X[valid], VALUES[valid] > 2)])
    assert model.temperature_ > 1.5


@pytest.mark.parametrize("options", [{}, {"cv": KFold(5, shuffle=True, random_state=0)}, {"validation_fraction": 0.2}])
def test_copies_stay_in_one_fold(backend, options):
    rows = np.tile(np.arange(1000), 3)
    repeated, baseline = (
        backend.create_classifier(calibrate=True, **DEEP_TREE_PARAMS | options).fit(X[i], Y[i]) for i in (rows, TRAIN)
    )
    assert compute_test_loss(repeated) < 1.05 * compute_test_loss(baseline)


def test_copies_do_not_delay_regressor_early_stopping(backend):
    rows = np.arange(1000).repeat(3)
    pit = backend.create_regressor(n_bins=16).fit(X[rows], VALUES[rows]).predict_distribution(X[TEST]).pit(VALUES[TEST])
    assert np.mean(abs(pit - 0.5) < 0.45) > 0.84


@pytest.mark.parametrize("cv", [3, KFold(3, shuffle=True, random_state=0)], ids=str)
def test_compare_keeps_copies_in_one_fold(backend, cv):
    rows = np.arange(1000).repeat(3)
    result = bp.compare(X[rows], Y[rows], ["brier"], backend.name, cv)
    assert np.ptp(result.folds.reshape(-1, 3), axis=1).max() == 0
    assert 0.48 < result.table["log_loss"].min() < result.table["log_loss"].max() < 0.62
    assert result.summary.endswith("resampling rows with their copies.")


@pytest.mark.parametrize(("levels", "strength"), [(2, 1), (2, 100), (5, 0.5), (5, 100), (12, 0.5), (12, 100)])
@pytest.mark.parametrize("row_count", [300, 5000])
@pytest.mark.parametrize("is_one_hot", [False, True])
def test_chance_duplicates_are_not_flagged(rng, levels, strength, row_count, is_one_hot):
    for _ in range(5):
        features, y = make_discrete_data(rng, row_count * 3 // 2, levels, strength)
        features = np.eye(levels)[features].reshape(len(y), -1) if is_one_hot and strength < 100 else features
        train = slice(row_count)
        valid = slice(row_count, None)
        order = np.argsort(y[train])
        assert find_copy_sources(features[order], y[order]) is None
        hashes = [RowHashes.from_rows(features[rows], y[rows]) for rows in (train, valid)]
        assert find_seen_rows(*hashes, features[valid]) is None


def test_public_data_has_no_copies_or_seen_rows(reference_data, rng):
    for path in sorted(reference_data.glob("data/*.parquet")):
        table = pd.read_parquet(path).sample(frac=1, random_state=0)[:60_000]
        features = table.drop(columns="target")
        y = pd.factorize(table["target"])[0]
        train_count = len(table) * 3 // 4
        assert find_copy_sources(features, y) is None, path.name
        hashes = [
            RowHashes.from_rows(features[rows], y[rows]) for rows in (slice(train_count), slice(train_count, None))
        ]
        assert find_seen_rows(*hashes, features[train_count:]) is None, path.name


def test_subset_of_discrete_training_rows_is_flagged(rng):
    features, y = make_discrete_data(rng, 3000, 5, 0.5)
    hashes = RowHashes.from_rows(features, y)
    assert find_seen_rows(hashes, RowHashes.from_rows(features[:1500], y[:1500]), features[:1500]).all()


def create_model(backend, kind):
    if kind == "train":
        return backend.train({}, backend.create_dataset(X[TRAIN], Y[TRAIN]))
    model = backend.create_classifier(cv=2 if kind == "cross-fitted" else None).fit(X[TRAIN], Y[TRAIN])
    if kind == "continued":
        return backend.create_classifier().fit(X[TEST], Y[TEST], **{backend.init_keyword: model})
    if kind == "merged":
        return backend.module.merge([backend.create_classifier().fit(X[TEST], Y[TEST]), model])
    return backend.module.shift_prior(model, 2) if kind == "shifted" else model


@pytest.mark.parametrize("kind", ["estimator", "cross-fitted", "train", "continued", "merged", "shifted"])
def test_calibrate_rejects_training_rows(backend, kind):
    model = create_model(backend, kind)
    backend.module.calibrate(model, X[VALID], Y[VALID])
    for rows in [*SEEN_INDICES.values(), np.arange(500, 1500)]:
        with pytest.raises(ValueError, match="X contains rows that the model was trained on"):
            backend.module.calibrate(model, X[rows], Y[rows])
    if backend.name == "xgboost":
        with pytest.raises(ValueError, match="X contains rows"):
            bp.xgboost.calibrate(model, xgb.DMatrix(X[:500], Y[:500]))


@pytest.mark.parametrize("row_count", [1000, 20_000])
def test_pickled_model_identifies_training_set_but_not_individual_rows(backend, rng, row_count):
    features = rng.normal(size=(row_count, 3))
    y = rng.integers(0, 2, row_count)
    model = backend.create_classifier().fit(features, y)
    with pytest.raises(ValueError, match="X contains rows"):
        backend.module.calibrate(model, features[:900], y[:900])
    pickled = pickle.dumps(model)
    provenance._recent_samples.clear()
    hashes = RowHashes.from_rows(features, y)
    assert not any(value.tobytes() in pickled for value in np.r_[hashes.features, hashes.pairs][::50])
    with pytest.raises(ValueError, match="X contains rows"):
        backend.module.calibrate(pickle.loads(pickled), features, y)
    backend.module.calibrate(pickle.loads(pickled), features[:900], y[:900])  # It cannot tell who was in the set.


@pytest.mark.parametrize("rows", [np.arange(500), np.arange(800, 1500)], ids=["subset", "overlap"])
def test_train_rejects_calibration_on_training_rows(backend, rows):
    with pytest.raises(ValueError, match="needs held-out rows"):
        backend.train(
            {},
            backend.create_dataset(X[TRAIN], Y[TRAIN]),
            valid=backend.create_dataset(X[rows], Y[rows]),
            calibrate=True,
        )
    init = create_model(backend, "train")
    with pytest.raises(ValueError, match="needs held-out rows"):
        backend.train(
            {},
            backend.create_dataset(X[TEST], Y[TEST]),
            valid=backend.create_dataset(X[rows], Y[rows]),
            calibrate=True,
            init=init,
        )


@pytest.mark.parametrize("is_valid_binned", [False, True])
def test_train_finds_training_rows_in_binned_matrices(is_valid_binned):
    def train(rows):
        data = xgb.QuantileDMatrix(X[TRAIN], Y[TRAIN])
        valid = xgb.QuantileDMatrix(X[rows], Y[rows], ref=data) if is_valid_binned else xgb.DMatrix(X[rows], Y[rows])
        return XGBoost().train({}, data, valid=valid, calibrate=True)

    train(VALID)
    with pytest.raises(ValueError, match="needs held-out rows"):
        train(slice(500))


def test_initial_model_training_rows_are_not_used_for_validation(backend):
    init = {backend.init_keyword: create_model(backend, "estimator")}
    with pytest.raises(ValueError, match="the model to continue was trained on rows of X"):
        backend.create_classifier(calibrate=True).fit(X[TRAIN], Y[TRAIN], **init)
    backend.fit(
        model := backend.create_classifier(calibrate=True), X[TEST], Y[TEST], eval_set=[(X[TRAIN], Y[TRAIN])], **init
    )
    assert_array_equal(
        model.predict_proba(X), backend.create_classifier(calibrate=True).fit(X[TEST], Y[TEST], **init).predict_proba(X)
    )


@given(arrays(np.float32, (12, 3), elements=st.sampled_from([0, -0.0, 1, -1, 0.125, 2.0**127, np.nan])))
def test_hashes_are_equal_exactly_for_equal_rows_in_any_container(values):
    hashes = hash_rows(values)
    canonical = np.nan_to_num(values)
    assert_array_equal(hashes[:, None] == hashes, (canonical[:, None] == canonical).all(axis=2))
    for convert in (pd.DataFrame, pl.DataFrame, sparse.coo_matrix, np.asfortranarray, np.ndarray.tolist):
        assert_array_equal(hash_rows(convert(values.astype(float))), hashes)


@given(st.integers(1, 10**8), st.integers(1, 5000))
def test_sample_indices_are_distinct_and_in_range(row_count, max_rows):
    indices = get_sample_indices(row_count, max_rows)
    assert len(indices) == min(row_count, max_rows)
    assert np.all(np.diff(indices, prepend=-1, append=row_count) > 0)
