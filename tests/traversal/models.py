"""Random trees from both boosters, with the leaves that the booster and the traversal each assign."""

import lightgbm as lgb
import numpy as np
import xgboost as xgb
from numpy.testing import assert_array_equal

from boostproper.data.dataset import FeatureSource, TrainingDataset
from boostproper.lightgbm import traversal as lightgbm_traversal
from boostproper.lightgbm.model import parse_tree_fields, split_model_text
from boostproper.traversal.forest import Forest
from boostproper.traversal.sources import bin_source
from boostproper.validation import convert_to_pandas
from boostproper.xgboost import traversal as xgboost_traversal
from boostproper.xgboost.serialization import SerializedModel

TREE_COUNT = 4


def create_random_objective(row_count):
    rng = np.random.default_rng(row_count)
    return lambda *_: (rng.normal(size=row_count), np.ones(row_count))


def get_feature_types(X, categorical):
    return ["c" if index in categorical else "q" for index in range(X.shape[1])] if categorical else None


class RandomXGBoost:
    max_dtype = np.float32

    def __init__(self, X, leaf_count=40, max_bin=256, categorical=(), missing=np.nan, is_quantized=True, **params):
        self.options = {"enable_categorical": True, "feature_types": get_feature_types(X, categorical)}
        self.options["missing"] = missing
        if is_quantized:
            self.matrix = xgb.QuantileDMatrix(X, max_bin=max_bin, **self.options)
        else:
            self.matrix = xgb.DMatrix(X, **self.options)
        params |= {"max_leaves": leaf_count, "max_depth": 0, "grow_policy": "lossguide", "max_bin": max_bin}
        self.booster = xgb.train(
            params | {"base_score": 0}, self.matrix, TREE_COUNT, obj=create_random_objective(X.shape[0])
        )
        self.native_trees = SerializedModel(self.booster).forest["trees"]
        self.trees = [xgboost_traversal.convert_tree(tree) for tree in self.native_trees]
        self.bins = xgboost_traversal.read_matrix_bins(self.matrix)
        self.categories = xgboost_traversal.read_categories(self.matrix)

    def predict_leaves(self, matrix):
        nodes = self.booster.predict(matrix, pred_leaf=True).astype(int).T
        leaf_indices = [np.cumsum(tree["left_children"] == -1) - 1 for tree in self.native_trees]
        return np.array([indices[tree_nodes] for indices, tree_nodes in zip(leaf_indices, nodes, strict=True)])

    def bin_dataset(self, matrix, source=None, thread_count=1):
        dataset = TrainingDataset(matrix, features=source)
        return xgboost_traversal.bin_dataset(dataset, self.bins, self.categories, thread_count)

    def assert_same_leaves(self, X, thread_count=1):
        """Bin both the caller's features and the DMatrix."""
        matrix = xgb.DMatrix(X, **self.options)
        forest, expected = Forest(self.trees, self.bins), self.predict_leaves(matrix)
        for source in (FeatureSource(X, missing=self.options["missing"]), None):
            features = self.bin_dataset(matrix, source, thread_count)
            assert_array_equal(forest.assign_leaves(features, thread_count), expected)
        return features


class RandomLightGBM:
    max_dtype = np.float64

    def __init__(self, X, leaf_count=40, max_bin=255, categorical=(), **params):
        defaults = {"min_data_in_leaf": 1, "min_data_in_bin": 1, "min_data_per_group": 1, "cat_smooth": 0}
        params = defaults | {"num_leaves": leaf_count, "max_bin": max_bin, "verbosity": -1} | params
        X = convert_to_pandas(X)
        self.dataset = lgb.Dataset(X, np.zeros(X.shape[0]), categorical_feature=list(categorical) or "auto")
        self.booster = lgb.train(params | {"objective": create_random_objective(X.shape[0])}, self.dataset, TREE_COUNT)
        texts = split_model_text(self.booster.model_to_string())[1]
        self.trees = [lightgbm_traversal.convert_tree(parse_tree_fields(text)) for text in texts]
        self.bins = lightgbm_traversal.read_dataset_bins(self.dataset)

    def assert_same_leaves(self, X, thread_count=1):
        """Use both the trees' thresholds and the Dataset's bins."""
        expected = self.booster.predict(convert_to_pandas(X), pred_leaf=True).reshape(X.shape[0], -1).T
        for bins in (lightgbm_traversal.collect_tree_bins(self.trees, X.shape[1]), self.bins):
            features = bin_source(FeatureSource(X), bins, self.booster.pandas_categorical, np.float64, thread_count)
            assert_array_equal(Forest(self.trees, bins).assign_leaves(features, thread_count), expected)
        return features


def make_features(rng, row_count=600, missing_fraction=0.15):
    """Return continuous, discrete, positive, negative and mostly zero columns, and one with tiny values."""
    X = rng.normal(size=(row_count, 6))
    X[:, 1] = X[:, 1].round()
    X[:, 2:4] = np.exp(X[:, 2:4]) * [1, -1]
    X[:, 4] *= rng.random(row_count) < 0.3
    X[:, 5] = rng.choice([-1, -2e-35, -1e-35, -1e-36, 0, 1e-36, 1e-35, 2e-35, 1], row_count)
    return np.where(rng.random(X.shape) < missing_fraction, np.nan, X)


def make_boundary_rows(model, X, rng, dtype=np.float64):
    """Return rows of `X` in which some values are on a threshold, one ulp beside it, near 0, infinite or NaN."""
    rows = X[rng.integers(len(X), size=3000)].astype(dtype)
    for feature, column in enumerate(rows.T):
        thresholds = np.concatenate([tree.threshold[tree.feature == feature] for tree in model.trees])
        with np.errstate(over="ignore"):
            values = np.append(thresholds, [0, *np.float32([1e-35, -1e-35, 1e-36, -1e-36])]).astype(dtype)
            neighbors = [np.nextafter(values, dtype(direction)) for direction in (-np.inf, np.inf)]
        values = np.concatenate([values, *neighbors, [-0.0, np.nan, np.inf, -np.inf] * 3])
        values = values if isinstance(model, RandomLightGBM) else values[~np.isinf(values)]  # A DMatrix rejects them.
        is_replaced = rng.random(len(rows)) < 0.5
        column[is_replaced] = rng.choice(values, is_replaced.sum())
    return rows
