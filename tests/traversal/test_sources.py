"""Every container gives the values that the booster reads from it, and is left unmodified."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost as xgb
from numpy.testing import assert_array_equal
from scipy import sparse

from boostproper.data.dataset import FeatureSource
from boostproper.traversal import sources
from boostproper.traversal.forest import Forest
from boostproper.traversal.sources import bin_source, is_readable
from tests.traversal.models import RandomLightGBM, RandomXGBoost, make_features

LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: np.asfortranarray(X)[::-1],
}


@pytest.fixture(autouse=True)
def _use_small_batches(monkeypatch):
    monkeypatch.setattr(sources, "VALUES_PER_BATCH", 2000)


def make_frame(rng, row_count=500):
    def draw_values(values, dtype):
        return pd.Series(rng.choice(values, row_count), dtype=dtype).mask(rng.random(row_count) < 0.1)

    frame = pd.DataFrame(
        {
            "float64": 1 + rng.random(row_count) * 1e-6,  # float32 has only nine values in this range.
            "float32": draw_values(rng.normal(size=50), "float32"),
            "int64": 2**25 + rng.integers(20, size=row_count),
            "letter": draw_values(list("abcdefghijkl"), "category"),
            "bool": rng.random(row_count) < 0.5,
            "Int16": draw_values(range(-5, 5), "Int16"),
            "Float64": draw_values(rng.normal(size=50), "Float64"),
            "boolean": draw_values([False, True], "boolean"),
            "word": draw_values(["x", "y", "z"], "category"),
        }
    )
    return frame.set_axis(rng.permutation(row_count))


def convert_to_polars(frame):
    """XGBoost accepts only the `Enum` type for categories."""
    return pl.from_pandas(frame).cast({name: pl.Enum(list(frame[name].cat.categories)) for name in ("letter", "word")})


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.uint8])
def test_array_dtypes_and_layouts(train_model, dtype, layout, rng):
    X = np.abs(make_features(rng, missing_fraction=0) * 9) + (0 if dtype == np.uint8 else [2**25, 0, 0, 0, 0, 0])
    model = train_model(X)
    model.assert_same_leaves(LAYOUTS[layout](X.astype(dtype)))


@pytest.mark.parametrize(
    "convert", [pd.DataFrame, convert_to_polars, pa.Table.from_pandas], ids=["pandas", "polars", "arrow"]
)
def test_tables(train_model, convert, rng):
    train, valid = (convert(make_frame(rng).reset_index(drop=True).fillna({"boolean": True})) for _ in range(2))
    model = train_model(train)
    assert set(np.concatenate([tree.feature for tree in model.trees])) == set(range(9))
    model.assert_same_leaves(valid)


def test_xgboost_frame_with_arrow_dtypes(rng):
    frame = make_frame(rng).astype({"Int16": "int16[pyarrow]", "Float64": "double[pyarrow]"})
    RandomXGBoost(frame).assert_same_leaves(frame)


def test_reordered_categories(train_model, rng):
    frame = make_frame(rng)
    model = train_model(frame)
    model.assert_same_leaves(frame.assign(letter=frame["letter"].cat.set_categories(list("lkjdcba"))))


def test_frame_with_only_a_category_column(train_model, rng):
    frame = make_frame(rng)[["letter"]]
    train_model(frame).assert_same_leaves(frame)


def test_integer_categories(train_model, rng):
    frame = make_frame(rng).assign(letter=pd.Categorical(rng.choice([700, -3, 5, 12, 40], 500)))
    model = train_model(frame)
    model.assert_same_leaves(frame.assign(letter=frame["letter"].cat.reorder_categories([5, 700, 40, -3, 12])))


def test_xgboost_missing_sentinel_excludes_category_columns(rng):
    frame = make_frame(rng)
    model = RandomXGBoost(frame, missing=0.0)
    model.assert_same_leaves(frame)
    model.assert_same_leaves(frame.assign(letter=frame["letter"].cat.set_categories(list("lkjdcba"))))


def test_lightgbm_unseen_and_ordered_categories(rng):
    frame = make_frame(rng)
    frame["word"] = frame["word"].cat.as_ordered()  # LightGBM treats its codes as numbers.
    renamed = {name: frame[name].cat.rename_categories({"a": "new", "y": "new"}) for name in ("letter", "word")}
    RandomLightGBM(frame).assert_same_leaves(frame.assign(**renamed))


def test_xgboost_unseen_category_raises(rng):
    frame = make_frame(rng)
    model = RandomXGBoost(frame)
    matrix = xgb.DMatrix(frame.assign(letter=frame["letter"].cat.rename_categories({"a": "new"})), **model.options)
    with pytest.raises(ValueError, match="feature 3 has the category 'new', which the training set lacks"):
        model.bin_dataset(matrix)


@pytest.mark.parametrize("is_quantized", [False, True])
@pytest.mark.parametrize("kind", ["dense", "missing", "sparse", "frame"])
def test_xgboost_training_matrix(kind, is_quantized, rng):
    X = make_frame(rng) if kind == "frame" else make_features(rng, missing_fraction=0.15 * (kind == "missing"))
    X = sparse.csr_matrix(X * (rng.random(X.shape) < 0.1)) if kind == "sparse" else X
    model = RandomXGBoost(X, is_quantized=is_quantized)
    expected = model.predict_leaves(xgb.DMatrix(X, **model.options))
    assert_array_equal(Forest(model.trees, model.bins).assign_leaves(model.bin_dataset(model.matrix)), expected)


def test_xgboost_quantized_evaluation_matrix(rng):
    model = RandomXGBoost(make_features(rng))
    matrix = xgb.QuantileDMatrix(make_features(rng) * 3, ref=model.matrix)
    leaves = Forest(model.trees, model.bins).assign_leaves(model.bin_dataset(matrix))
    assert_array_equal(leaves, model.predict_leaves(matrix))


def test_xgboost_sparse_matrix_without_its_last_columns(rng):
    X = make_features(rng)
    model, matrix = RandomXGBoost(X), xgb.DMatrix(sparse.csr_matrix(X[:, :4]))
    leaves = Forest(model.trees, model.bins).assign_leaves(model.bin_dataset(matrix))
    assert_array_equal(leaves, model.predict_leaves(matrix))


@pytest.mark.parametrize("kind", ["array", "frame", "sparse"])
def test_row_subsets_and_take_columns(kind, rng):
    X = make_features(rng) * (rng.random((600, 6)) < (0.1 if kind == "sparse" else 1))
    X = {"array": np.asarray, "frame": pd.DataFrame, "sparse": sparse.csr_matrix}[kind](np.nan_to_num(X))
    bins, indices = RandomLightGBM(X, max_bin=500).bins, rng.integers(600, size=450)
    features = bin_source(FeatureSource(X), bins, None, np.float64, 1)
    subset = bin_source(FeatureSource(X, indices), bins, None, np.float64, 1)
    values = (X.toarray() if kind == "sparse" else np.asarray(X))[indices]
    expected = [bins.get_edges(feature).searchsorted(column) for feature, column in enumerate(values.T)]
    assert features.is_sparse == (kind == "sparse")
    assert_array_equal(features.take_columns(indices), expected)
    assert_array_equal(subset.take_columns(np.arange(len(indices))), expected)


@pytest.mark.parametrize("kind", ["C", "F", "frame", "categories", "csr", "csc"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_data_is_not_modified(kind, dtype, rng, monkeypatch):
    monkeypatch.setattr(sources, "VALUES_PER_BATCH", 10**6)  # A single batch can be a view of all the data.
    X = rng.integers(-1, 3, (50, 4)).astype(dtype)
    bins = RandomXGBoost(X).bins
    converters = LAYOUTS | {"frame": pd.DataFrame, "csr": sparse.csr_matrix, "csc": sparse.csc_matrix}
    X = pd.DataFrame(X).astype({0: "category"}) if kind == "categories" else converters[kind](X)
    expected = pickle.dumps(pickle.loads(pickle.dumps(X)))
    bin_source(FeatureSource(X, missing=-1.0), bins, [[2.0, 1.0]] if kind == "categories" else None, dtype, 1)
    assert pickle.dumps(pickle.loads(pickle.dumps(X))) == expected


def test_mismatched_columns_raise(rng):
    frame = make_frame(rng)
    model = RandomLightGBM(frame)
    for X, message in (
        (frame.drop(columns="bool"), "the model has 9 features, but the data has 8"),
        (frame.assign(word=0), "the model has 2 columns of dtype category, but the data has 1"),
    ):
        with pytest.raises(ValueError, match=message):
            bin_source(FeatureSource(X), model.bins, model.booster.pandas_categorical, np.float64, 1)


def test_readable_containers():
    frame = pd.DataFrame({"x": [1.0, 2.0]})
    assert all(map(is_readable, [frame, frame.values, sparse.coo_array(frame), pl.DataFrame(frame), pa.table(frame)]))
    assert not any(map(is_readable, [None, "train.csv", [[1.0]], frame["x"], np.ones(2)]))


@pytest.mark.parametrize("max_bin", [2, 7, 256, 500])
@pytest.mark.parametrize("kind", ["dense", "missing", "frame", "reordered"])
def test_xgboost_large_quantized_matrix_is_read_without_a_copy(kind, max_bin, rng, monkeypatch):
    X = (
        make_features(rng, missing_fraction=0.15 * (kind == "missing"))
        if kind in ("dense", "missing")
        else make_frame(rng)
    )
    model = RandomXGBoost(X, max_bin=max_bin)
    if kind == "reordered":
        X = X.assign(letter=X["letter"].cat.reorder_categories(X["letter"].cat.categories[::-1]))
    margins = {"label": np.zeros((len(X), 3)), "base_margin": np.ones((len(X), 3))}
    matrix = xgb.QuantileDMatrix(X, ref=model.matrix, max_bin=max_bin, **margins, **model.options)
    expected = model.bin_dataset(matrix).take_columns(np.arange(len(X)))
    monkeypatch.setattr("boostproper.xgboost.traversal.MAX_COPIED_VALUES", 0)
    monkeypatch.delattr(xgb.DMatrix, "get_data")
    features = model.bin_dataset(matrix)
    assert_array_equal(features.take_columns(np.arange(len(X))), expected)
    expected_leaves = model.predict_leaves(xgb.DMatrix(X, **model.options))
    assert_array_equal(Forest(model.trees, model.bins).assign_leaves(features), expected_leaves)
