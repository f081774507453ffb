"""The bins that are read from the boosters, and the limits of the codes and the leaf indices."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from boostproper.lightgbm import traversal as lightgbm_traversal
from boostproper.lightgbm.traversal import collect_tree_bins
from boostproper.traversal.bins import MAX_EDGE_COUNT, FeatureBins
from boostproper.traversal.features import bin_batches
from boostproper.traversal.forest import MAX_LEAF_COUNT, Forest, Tree
from tests.traversal.models import RandomLightGBM, RandomXGBoost, make_features


def create_bins(*edges):
    return FeatureBins(edges, (), absent_value=0.0, category_floor=-1.0)


def create_chain_tree(thresholds):
    """The leaf i holds the values of feature 0 that are above exactly i of the sorted `thresholds`."""
    count = len(thresholds)
    children = np.column_stack([count + np.arange(count), 1 + np.arange(count)])
    children[-1, 1] = 2 * count
    return Tree(np.zeros(count, np.int64), np.array(thresholds, float), np.zeros(count, bool), children, {})


@pytest.mark.parametrize("max_bin", [15, 300])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_lightgbm_dataset_bins(is_sparse, max_bin, rng):
    """The columns are numeric with and without NaN, constant, categorical, and mutually exclusive."""
    numeric = np.hstack([make_features(rng)[:, :5], make_features(rng, missing_fraction=0)[:, :5]])
    one_hot = np.eye(9)[rng.integers(9, size=600)] * rng.integers(1, 6, (600, 1))
    categories = rng.integers([5, 6, 7], size=(600, 3)) * 3
    X = np.column_stack([numeric, np.zeros(600), np.ones(600), categories, one_hot, np.ones(600)])
    model = RandomLightGBM(sparse.csr_matrix(X) if is_sparse else X, 100, max_bin, categorical=[12, 13, 14, 15, 17])
    bins = model.bins
    assert_array_equal(np.flatnonzero(bins.table.is_categorical), [12, 13, 14, 15, 17])
    for feature, column in enumerate(X.T):
        edges, bin_count = bins.get_edges(feature), model.dataset.feature_num_bin(feature)
        assert len(edges) == max(bin_count - 1 - np.isnan(column).any(), 0)
        if bins.table.is_categorical[feature]:
            assert_array_equal(edges, np.unique(column))
        else:
            assert all(np.isin(tree.threshold[tree.feature == feature], [*edges, np.inf]).all() for tree in model.trees)
    model.assert_same_leaves(X)


def test_lightgbm_dataset_without_splittable_features():
    dataset = lightgbm_traversal.lgb.Dataset(np.ones((30, 2)), np.zeros(30), params={"verbosity": -1}).construct()
    assert_array_equal(lightgbm_traversal.read_dataset_bins(dataset).edge_counts, [0, 0])


def test_unknown_lightgbm_binary_format_raises(rng, monkeypatch):
    monkeypatch.setattr(lightgbm_traversal, "_FILE_TOKEN", b"?" * 40)
    with pytest.raises(RuntimeError, match="cannot read the binary Dataset format"):
        RandomLightGBM(make_features(rng))


def test_feature_with_numeric_and_categorical_splits_raises():
    tree = create_chain_tree([1.0])
    with pytest.raises(ValueError, match="feature 0 has both numeric and categorical splits"):
        collect_tree_bins([tree, tree._replace(categories={0: np.array([1])})], 1)


def test_xgboost_code_values_are_in_their_bins(rng):
    X = make_features(rng)
    X[:, 1] = rng.integers(5, size=len(X))
    bins = RandomXGBoost(X, categorical=[1]).bins
    codes = bins.encode(bins.code_values, np.append(bins.code_starts, len(bins.code_values)))
    expected = [np.arange(count + 2) for count in bins.edge_counts]
    expected[1][-2] += 1  # An unknown category becomes NaN.
    assert_array_equal(codes, np.concatenate(expected))


def test_edge_count_limit():
    edges = np.arange(float(MAX_EDGE_COUNT))
    X = np.repeat([[-1], [300], [MAX_EDGE_COUNT - 1], [MAX_EDGE_COUNT], [np.nan]], 4, axis=0)
    bins = create_bins(edges)
    forest = Forest([create_chain_tree([299, edges[-1]])] * 2, bins)
    assert_array_equal(forest.assign_leaves(bin_batches(bins, [X], len(X)))[0, ::4], [0, 1, 1, 2, 2])
    with pytest.raises(ValueError, match=r"feature 1 has 65,535 bins or categories, but .* at most 65,534"):
        create_bins(edges, np.append(edges, 1e6))


def test_leaf_count_limit():
    bins = create_bins(np.zeros(1))
    forest = Forest([create_chain_tree(np.zeros(MAX_LEAF_COUNT - 1))] * 2, bins)
    assert_array_equal(forest.assign_leaves(bin_batches(bins, [np.array([[0.0], [1.0]])], 2))[0], [0, 65_535])
    with pytest.raises(ValueError, match=r"a tree has 65,537 leaves, but .* at most 65,536"):
        Forest([create_chain_tree(np.zeros(MAX_LEAF_COUNT))], bins)


@pytest.mark.parametrize("threshold", [-1.0, 0.5, 2.0])
def test_threshold_inside_a_bin_raises(threshold):
    with pytest.raises(RuntimeError, match="split feature 0 inside a bin"):
        Forest([create_chain_tree([threshold])], create_bins(np.array([0.0, 1.0])))


def test_no_rows():
    bins = create_bins(np.zeros(1))
    for entry_count in (None, 0):
        features = bin_batches(bins, [], 0, entry_count)
        assert Forest([create_chain_tree([0])], bins).assign_leaves(features).shape == (1, 0)
