"""Converts XGBoost's trees, bins and matrices for the traversal kernels."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xgboost as xgb
from scipy import sparse

from boostproper.data.dataset import TrainingDataset
from boostproper.optional_imports import require_extra
from boostproper.traversal.bins import FeatureBins
from boostproper.traversal.features import MAX_SPARSE_DENSITY, Batch, BinnedFeatures, bin_batches
from boostproper.traversal.forest import Tree
from boostproper.traversal.sources import bin_source, split_batches
from boostproper.xgboost import serialization
from boostproper.xgboost.quantile_columns import read_code_columns

MAX_COPIED_VALUES = 1 << 25  # A copy of this many values takes 512 MiB.

type Categories = Mapping[int, Any]  # By feature, an Arrow array of the names of its codes.


def sort_nodes(tree: serialization.Tree) -> np.ndarray:
    """Return the node indices in the order of a `Tree`: the splits and then the leaves, each in increasing order."""
    return np.argsort(tree["left_children"] == -1, kind="stable")


def convert_tree(tree: serialization.Tree) -> Tree:
    node_order = sort_nodes(tree)
    new_index = np.argsort(node_order)
    nodes = node_order[: len(node_order) // 2]
    children = new_index[np.column_stack([tree["left_children"][nodes], tree["right_children"][nodes]])]
    segments = zip(*(tree[f"categories_{name}"].tolist() for name in ("nodes", "segments", "sizes")), strict=True)
    categories = {int(new_index[node]): tree["categories"][start : start + size] for node, start, size in segments}
    return Tree(
        tree["split_indices"][nodes].astype(np.int64),
        _to_inclusive_bounds(tree["split_conditions"][nodes]),
        tree["default_left"][nodes].astype(bool),
        children,
        categories,
    )


def read_matrix_bins(matrix: xgb.DMatrix) -> FeatureBins:
    """`matrix` must have its quantile cuts, as a QuantileDMatrix does."""
    offsets, cuts = matrix.get_quantile_cut()
    categorical_features = {index for index, kind in enumerate(matrix.feature_types or []) if kind == "c"}
    edges = [
        values if index in categorical_features else _to_inclusive_bounds(values[np.isfinite(values)])
        for index, values in enumerate(np.split(cuts, offsets[1:-1].astype(np.intp)))
    ]
    return FeatureBins(edges, categorical_features, absent_value=np.nan, category_floor=np.nextafter(0, -1))


def read_categories(source: xgb.DMatrix | xgb.Booster) -> Categories:
    if source.get_categories().empty():
        return {}
    with require_extra("all"):
        columns = source.get_categories(export_to_arrow=True).to_arrow()
    return {index: names for index, (_, names) in enumerate(columns) if names is not None}


def read_model_categories(booster: xgb.Booster | None, train: xgb.DMatrix) -> Categories:
    """Return the categories that the trees refer to. A booster takes those of `train` in its first round."""
    return (read_categories(booster) if booster and booster.num_boosted_rounds() else {}) or read_categories(train)


def list_category_names(categories: Categories) -> list[list[Any]] | None:
    return [array.to_pylist() for array in categories.values()] if categories else None


def bin_dataset(
    dataset: TrainingDataset[xgb.DMatrix], bins: FeatureBins, categories: Categories, thread_count: int
) -> BinnedFeatures:
    """`categories` are the model's. The caller's own features are read if possible, which is several times faster."""
    if dataset.features is not None:
        return bin_source(dataset.features, bins, list_category_names(categories), np.float32, thread_count)
    matrix = dataset.native
    code_maps = _map_category_codes(read_categories(matrix), categories)
    value_count = matrix.num_row() * bins.feature_count
    is_dense = matrix.num_col() == bins.feature_count and matrix.num_nonmissing() >= MAX_SPARSE_DENSITY * value_count
    if isinstance(matrix, xgb.QuantileDMatrix) and is_dense and value_count > MAX_COPIED_VALUES:
        return BinnedFeatures(bins, read_code_columns(matrix, bins, code_maps, thread_count), matrix.num_row())
    batches = (_convert_batch(batch, code_maps, bins.feature_count) for batch in _read_batches(matrix))
    return bin_batches(bins, batches, matrix.num_row(), matrix.num_nonmissing(), thread_count)


def _read_batches(matrix: xgb.DMatrix) -> Iterator[sparse.csr_matrix]:
    slices = list(split_batches(matrix.num_row(), matrix.num_nonmissing()))
    if slices and isinstance(matrix, xgb.QuantileDMatrix):  # It cannot be sliced.
        return map(matrix.get_data().__getitem__, slices)
    return (matrix.slice(np.arange(rows.start, rows.stop), allow_groups=True).get_data() for rows in slices)


def _convert_batch(batch: sparse.csr_matrix, code_maps: Mapping[int, np.ndarray], feature_count: int) -> Batch:
    for feature, code_map in code_maps.items():
        is_feature = batch.indices == feature
        batch.data[is_feature] = code_map[batch.data[is_feature].astype(np.intp)]
    batch.resize(batch.shape[0], max(batch.shape[1], feature_count))  # Sparse data may lack its last columns.
    is_dense = batch.nnz == batch.shape[0] * batch.shape[1] and batch.has_sorted_indices
    return batch.data.reshape(batch.shape) if is_dense else batch


def _map_category_codes(actual: Categories, expected: Categories) -> dict[int, np.ndarray]:
    """Return the model's code for each of a matrix's codes, for the features in which they differ."""
    code_maps = {}
    for feature in actual.keys() & expected.keys():
        if not actual[feature].equals(expected[feature]):
            codes = {name: code for code, name in enumerate(expected[feature].to_pylist())}
            names = actual[feature].to_pylist()
            if unseen := [name for name in names if name not in codes]:
                raise ValueError(f"feature {feature} has the category {unseen[0]!r}, which the training set lacks")
            code_maps[feature] = np.array([codes[name] for name in names], np.float32)
    return code_maps


def _to_inclusive_bounds(conditions: np.ndarray) -> np.ndarray:
    """XGBoost sends a float32 value left if it is below the condition, so at most the float32 value before it."""
    return np.nextafter(conditions.astype(np.float32), np.float32(-np.inf)).astype(float)
