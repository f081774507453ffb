"""Both kernels assign the leaves that the boosters' `pred_leaf` returns."""

import numpy as np
import pytest
from scipy import sparse

from boostproper.compute import chunks
from boostproper.kernels.traversal import BLOCK_ROW_COUNT, SPLITS_PER_TABLE
from boostproper.traversal import sources
from tests.traversal.models import RandomLightGBM, RandomXGBoost, make_boundary_rows, make_features

pytestmark = pytest.mark.usefixtures("_each_kernel")


def make_sparse_features(rng, density, row_count=900):
    """Return random columns, one-hot columns that LightGBM bundles, and an empty and a constant column."""
    X = np.tile(make_features(rng, row_count)[:, :5], 2)
    X[rng.random(X.shape) >= density] = 0
    one_hot = np.eye(8)[rng.integers(8, size=row_count)] * rng.integers(-3, 4, (row_count, 1))
    matrix = sparse.csr_matrix(np.column_stack([np.zeros(row_count), X, np.ones(row_count), one_hot]))
    matrix.data[(rng.random(matrix.nnz) < 0.05) & (matrix.indices < 11) & (matrix.indices > 0)] = 0  # Explicit zeros.
    return matrix


@pytest.mark.parametrize("missing_fraction", [0, 0.15])
@pytest.mark.parametrize("max_bin", [4, 255, 256, 700])
def test_values_on_and_beside_thresholds(train_model, max_bin, missing_fraction, rng):
    X = make_features(rng, 900, missing_fraction)
    model = train_model(X, max_bin=max_bin)
    for dtype in (np.float32, np.float64):
        features = model.assert_same_leaves(make_boundary_rows(model, X, rng, dtype))
    assert max_bin < 700 or len(features.table.high_bytes)


@pytest.mark.parametrize("missing_fraction", [0, 0.15])
@pytest.mark.parametrize("params", [{"zero_as_missing": True}, {"use_missing": False}], ids=str)
def test_lightgbm_missing_types(params, missing_fraction, rng):
    X = make_features(rng, missing_fraction=missing_fraction)
    model = RandomLightGBM(X, **params)
    assert any(tree.zero_splits for tree in model.trees) == ("zero_as_missing" in params)
    for dtype in (np.float32, np.float64):
        model.assert_same_leaves(make_boundary_rows(model, X, rng, dtype))


def test_lightgbm_trained_on_infinities(rng):
    X = make_features(rng)
    is_infinite = rng.random(X.shape) < 0.2
    X[is_infinite] = rng.choice([-np.inf, np.inf], is_infinite.sum())
    model = RandomLightGBM(X, max_bin=8)
    model.assert_same_leaves(make_boundary_rows(model, X, rng))


def test_splits_between_missing_and_present_values(train_model, rng):
    X = np.where(rng.random((300, 6)) < 0.5, np.nan, [-1, 0, 1, 2, 3, 0])
    X[:, 4] += rng.integers(2, size=len(X))
    model = train_model(X)
    assert model.trees[0].leaf_count > 8
    model.assert_same_leaves(make_boundary_rows(model, X * rng.normal(0, 3, X.shape), rng))


@pytest.mark.parametrize("missing", [0.0, -1.0, 0.1, np.inf])
def test_xgboost_missing_sentinel(missing, rng):
    X = make_features(rng)
    X[rng.random(X.shape) < 0.2] = missing
    model = RandomXGBoost(X, missing=missing)
    model.assert_same_leaves(X)
    model.assert_same_leaves(sparse.csr_matrix(X))


@pytest.mark.parametrize("zero_as_missing", [False, True])
def test_lightgbm_sparse_values_near_zero(zero_as_missing, rng):
    X = make_features(rng)
    model = RandomLightGBM(sparse.csc_matrix(X), zero_as_missing=zero_as_missing)
    model.assert_same_leaves(sparse.csc_matrix(make_boundary_rows(model, X, rng)))


@pytest.mark.parametrize(("category_count", "one_hot_limit"), [(3, 4), (30, 99), (30, 1), (400, 1)])
def test_categories(train_model, category_count, one_hot_limit, rng):
    X = make_features(rng, 2000)[:, :3]
    X[:, 1:] = np.where(np.isnan(X[:, 1:]), np.nan, rng.integers(category_count, size=(len(X), 2)))
    X[X[:, 2] == 1, 2] = 0  # The code 1 is unseen.
    model = train_model(X, 90, categorical=[1, 2], max_cat_to_onehot=one_hot_limit, max_bin=512)
    assert category_count != 30 or len(model.trees[0].categories) > 2 * SPLITS_PER_TABLE
    unusual = [1, category_count, category_count + 1, 1e6, 2**24, 1e12, -1, -2, -0.5, -1e-40, -0.0, 0.5, 2.9, np.nan]
    X[:700, 1:] = rng.choice(unusual, (700, 2))
    model.assert_same_leaves(X)
    model.assert_same_leaves(sparse.csr_matrix(np.where(rng.random(X.shape) < 0.1, X, 0)))


@pytest.mark.parametrize("params", [{}, {"zero_as_missing": True}, {"use_missing": False}], ids=str)
def test_lightgbm_large_and_negative_category_codes(params, rng):
    codes = np.array([0, 5, 31, 32, 255, 256, 65_535, 65_536, 100_001, -1, -7, np.nan])
    X = rng.choice(codes, (500, 2))
    model = RandomLightGBM(X, 12, categorical=[0, 1], **params)
    assert max(values.max() for tree in model.trees for values in tree.categories.values()) > 2**16
    model.assert_same_leaves(np.vstack([X, X + 1, X - 1, [[np.inf, -np.inf]]]))


@pytest.mark.filterwarnings("ignore:Converting data to scipy sparse matrix")
@pytest.mark.parametrize("matrix_type", [sparse.csr_matrix, sparse.csc_matrix, sparse.csr_array])
@pytest.mark.parametrize("density", [0.08, 0.95])
def test_sparse_matrices(train_model, density, matrix_type, rng):
    model = train_model(matrix_type(make_sparse_features(rng, density)), max_bin=400)
    features = model.assert_same_leaves(matrix_type(make_sparse_features(rng, density)))
    assert features.is_sparse == (density < 0.5)


@pytest.mark.parametrize("density", [0.08, 0.95])
def test_last_duplicate_sparse_entry_is_read(train_model, density, rng):
    X = make_sparse_features(rng, density)
    model = train_model(X)
    X.indices[X.indices % 2 == 1] += 1
    X.indices[X.indices == X.shape[1]] = 0  # These rows are unsorted too.
    model.assert_same_leaves(sparse.csr_matrix((np.nan_to_num(X.data), X.indices, X.indptr), X.shape))


def test_single_leaf_trees(train_model, rng):
    X = make_features(rng)
    model = train_model(X, min_split_loss=1e9) if train_model is RandomXGBoost else train_model(X, min_split_gain=1e9)
    assert {tree.leaf_count for tree in model.trees} == {1}
    model.assert_same_leaves(X)


@pytest.mark.parametrize("leaf_count", [2, 256, 257, 600])
def test_leaf_counts(train_model, leaf_count, rng):
    X = make_features(rng, 2000)
    X[:, 1] = rng.integers(20, size=len(X))
    model = train_model(X, leaf_count, categorical=[1])
    assert model.trees[0].leaf_count == leaf_count
    model.assert_same_leaves(X)


@pytest.mark.parametrize("thread_count", [1, 3])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_batches_blocks_and_threads(train_model, is_sparse, thread_count, rng, monkeypatch):
    monkeypatch.setattr(sources, "VALUES_PER_BATCH", 7001)
    monkeypatch.setattr(chunks, "MIN_PARALLEL_MARGINS", 0)
    monkeypatch.setattr(chunks, "MARGINS_PER_CHUNK", 1)
    monkeypatch.setattr(chunks, "MIN_ROWS_PER_CHUNK", BLOCK_ROW_COUNT + 500)
    row_count = 2 * BLOCK_ROW_COUNT + 1234
    X = make_sparse_features(rng, 0.08, row_count) if is_sparse else make_features(rng, row_count, 0)
    X = X if is_sparse else X[X[:, 0].argsort()]  # The first batches then have no code above 255.
    features = train_model(X[::3], max_bin=400).assert_same_leaves(X, thread_count)
    assert features.is_sparse == is_sparse
