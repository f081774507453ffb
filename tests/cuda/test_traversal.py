"""The traversal kernel against XGBoost's predictions."""

import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal

from boostproper.cuda.traversal import DeviceFeatures, DeviceForest
from boostproper.device_arrays import to_host
from boostproper.xgboost.serialization import SerializedModel, get_leaf_values
from boostproper.xgboost.traversal import convert_tree

FEATURE_TYPES = ["q", "c", "q", "c"]
MODELS = {
    "one tree": {},
    "a tree per class": {"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 2, "subsample": 0.7},
    "vector leaves": {"objective": "multi:softprob", "num_class": 3, "multi_strategy": "multi_output_tree"},
    "no split": {"objective": "multi:softprob", "num_class": 3, "gamma": 1e9},
}


def make_features(rng, row_count):
    X = np.column_stack([rng.normal(size=row_count).round(1), *rng.integers(0, [[20], [5], [3]], (3, row_count))])
    X[rng.random(X.shape) < 0.15] = np.nan
    return X.astype(np.float32)


def create_matrix(X, label=None):
    return xgb.DMatrix(X, label, feature_types=FEATURE_TYPES, enable_categorical=True)


def train_one_round(rng, params):
    label = rng.integers(0, 3, 500)
    return xgb.train({"max_depth": 5, "base_score": 0} | params, create_matrix(make_features(rng, 500), label), 1)


def upload_forest(device, booster):
    columns, trees = zip(*SerializedModel(booster).rounds[0], strict=True)
    values = np.concatenate([get_leaf_values(tree) for tree in trees], dtype=np.float32)
    return DeviceForest(device, [convert_tree(tree) for tree in trees], columns), values


@pytest.mark.parametrize("name", MODELS)
def test_added_values_are_the_boosters_margins(cuda_backend, compile_launched_kernels, rng, name):
    device, booster = cuda_backend.device, train_one_round(rng, MODELS[name])
    X = make_features(rng, 150)
    X[:30, 1] = np.tile([-1, -0.5, 3.5, 20, 64, 1e9], 5)  # Categories that training has not seen.
    X[75:, 0] = np.nextafter(X[75:, 0], -np.inf)  # The largest values that are below a split's condition.
    expected = booster.predict(create_matrix(X), output_margin=True)
    margin = device.upload(np.ones_like(expected))
    forest, values = upload_forest(device, booster)
    forest.add_values(DeviceFeatures(device.upload(X), device.allocate(0, np.int64), np.nan), values, margin)
    assert_allclose(to_host(margin), 1 + expected, rtol=1e-6)
    assert len(compile_launched_kernels()) == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_leaves_of_selected_rows_are_the_boosters(cuda_backend, compile_launched_kernels, rng, dtype):
    device, booster = cuda_backend.device, train_one_round(rng, {})
    X, row_indices = make_features(rng, 150), rng.integers(0, 150, 100)
    marked = device.cupy.asarray(np.nan_to_num(X, nan=2.5).astype(dtype))
    X[X == 2.5] = np.nan
    leaf_index = device.allocate(100, np.uint32)
    upload_forest(device, booster)[0].assign_leaves(DeviceFeatures(marked, device.upload(row_indices), 2.5), leaf_index)
    leaf_nodes = np.flatnonzero(SerializedModel(booster).forest["trees"][0]["left_children"] == -1)
    assert_array_equal(
        leaf_nodes[to_host(leaf_index)], booster.predict(create_matrix(X[row_indices]), pred_leaf=True).ravel()
    )
    assert len(compile_launched_kernels()) == 1
