"""Reads the bin codes of a large QuantileDMatrix, a few features at a time.

Its only getter copies the whole matrix, at 16 bytes a value. Here XGBoost predicts the leaf of a binary search tree
for each feature instead, which takes about twice as long.
"""

from collections.abc import Iterator, Mapping
from itertools import batched

import numpy as np
import xgboost as xgb

from boostproper.traversal.bins import FeatureBins
from boostproper.traversal.features import CodeBlock
from boostproper.xgboost.serialization import SerializedModel, Tree, create_tree

_PASS_COUNT = 8  # `predict` holds eight bytes for each row and tree, so a pass needs one byte per feature value.


def read_code_columns(
    matrix: xgb.QuantileDMatrix, bins: FeatureBins, code_maps: Mapping[int, np.ndarray], thread_count: int
) -> Iterator[CodeBlock]:
    """By feature, `code_maps` has the model's category for each of the matrix's, if they differ."""
    output_count = matrix.get_base_margin().size // matrix.num_row() or 1  # `predict` checks the base margins' shape.
    one_row = xgb.DMatrix(np.zeros((1, bins.feature_count)), np.zeros((1, output_count)), nthread=1)
    serialized = SerializedModel(xgb.Booster({"nthread": 1}, [one_row]).reset())
    for features in batched(range(bins.feature_count), max(bins.feature_count // _PASS_COUNT, 1), strict=False):
        searches = [_create_search_tree(bins, feature, code_maps.get(feature)) for feature in features]
        serialized.rounds = [[(0, tree)] for tree, _ in searches]
        booster = serialized.to_booster()
        booster.set_param({"nthread": thread_count})
        nodes = booster.predict(matrix, pred_leaf=True, validate_features=False).reshape(matrix.num_row(), -1)
        for feature, (_, node_codes), feature_nodes in zip(features, searches, nodes.T, strict=True):
            yield CodeBlock(feature, 0, node_codes.take(feature_nodes.astype(np.int32))[None])
        del booster, nodes, feature_nodes


def _create_search_tree(bins: FeatureBins, feature: int, code_map: np.ndarray | None) -> tuple[Tree, np.ndarray]:
    """Return a tree, and the code of each leaf by its node index.

    The root sends missing values to node 1. Node 2 starts a complete tree, in which node i has the children 2i - 1
    and 2i.
    """
    edges = bins.get_edges(feature).astype(np.float32)
    codes = np.arange(len(edges) + 1) if code_map is None else np.minimum(code_map, len(edges))
    is_categorical = bins.table.is_categorical[feature]
    bounds = np.arange(1, len(codes)) if is_categorical else np.nextafter(edges, np.float32(np.inf))
    depth = len(bounds).bit_length()
    leaf_count = 1 << depth
    bounds = np.pad(bounds.astype(np.float32), (0, leaf_count - 1 - len(bounds)), constant_values=np.inf)
    levels = [bounds[(leaf_count >> level + 1) - 1 :: leaf_count >> level] for level in range(depth)]
    conditions = np.concatenate([[-np.inf, 0], *levels, np.zeros(leaf_count)])
    left_children = np.concatenate([[1, -1], 2 * np.arange(2, leaf_count + 1) - 1, np.full(leaf_count, -1)])
    node_codes = np.full(len(conditions), len(edges) + 1, np.uint16)
    node_codes[-leaf_count:] = np.pad(codes, (0, leaf_count - len(codes)), "edge")
    return create_tree(left_children, feature, conditions, bins.feature_count), node_codes
