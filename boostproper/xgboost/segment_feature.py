"""Reads the feature that defines the segments, and appends their tree to an XGBoost model."""

from typing import Any

import numpy as np
import xgboost as xgb

from boostproper.calibration.segment_tree import SegmentTree
from boostproper.training.segment_feature import SegmentFeature, read_sparse_column
from boostproper.xgboost.model import XGBoostModel, get_tree_params
from boostproper.xgboost.serialization import (
    SerializedModel,
    Tree,
    create_tree,
    get_leaf_width,
    to_categorical_tree,
    to_vector_leaf_tree,
)

_LOWEST_BIN_THRESHOLD = -3.4e38  # Just above the lowest float32, which would overflow in SHAP.


class XGBoostSegmentFeature(SegmentFeature[xgb.Booster]):
    def __init__(self, model: XGBoostModel, by: str | int) -> None:
        model.require_trees()
        booster = model.booster
        constraints = get_tree_params(model)["monotone_constraints"]
        super().__init__(model, by, booster.num_features(), [booster.feature_names], constraints)
        self._model = model
        self.is_categorical = booster.feature_types is not None and booster.feature_types[self.index] == "c"

    def read_values(self, X: Any) -> np.ndarray:
        matrix = self._model.create_matrix(X)
        if not self.is_categorical and isinstance(matrix, xgb.QuantileDMatrix | xgb.ExtMemQuantileDMatrix):
            raise ValueError(
                f"by names a numeric feature, but X is a {type(X).__name__}, which holds bins instead of its values: "
                "pass the features, or a DMatrix"
            )
        values = read_sparse_column(matrix.get_data(), self.index, np.nan)
        if self.is_categorical and not (
            matrix.get_categories().empty() or self._model.booster.get_categories().empty()
        ):
            return np.where(np.isnan(values), np.nan, self._predict_codes(matrix))
        return values

    def add_tree(self, booster: xgb.Booster, tree: SegmentTree) -> xgb.Booster:
        serialized = SerializedModel(booster)
        forest, feature_count = serialized.forest, booster.num_features()
        tree = tree if self.is_categorical else _add_lowest_bin(tree)
        if get_leaf_width(forest["trees"][-1]) > 1:
            structure = self._convert_tree(tree, tree.values[:, 0], feature_count)
            trees = [to_vector_leaf_tree(structure, tree.values[tree.left_children < 0].astype(np.float32))]
        else:
            trees = [self._convert_tree(tree, column, feature_count) for column in tree.values.T]
        # Converters expect `num_parallel_tree` trees for each column in every round.
        empty_tree = create_tree(np.array([-1]), 0, np.zeros(1), feature_count) | {
            "sum_hessian": np.ones(1, np.float32)
        }
        if (width := get_leaf_width(trees[0])) > 1:
            empty_tree = to_vector_leaf_tree(empty_tree, np.zeros((1, width), np.float32))
        padding = [empty_tree] * (int(forest["gbtree_model_param"]["num_parallel_tree"]) - 1)
        new_round = [(column, item) for column, first in enumerate(trees) for item in (first, *padding)]
        serialized.rounds = [*serialized.rounds, new_round]
        if forest.get("weight_drop"):
            forest["weight_drop"] += [1.0] * len(new_round)
        result = serialized.to_configured_booster(booster)
        if (best_iteration := booster.attr("best_iteration")) is not None:
            result.set_attr(best_iteration=str(int(best_iteration) + 1))
        return result

    def _predict_codes(self, matrix: xgb.DMatrix) -> np.ndarray:
        """XGBoost translates a matrix's categories only while it predicts, so one stump reads each bit of the code."""
        booster = self._model.booster
        serialized = SerializedModel(booster[:1]).fold_dropout()
        codes = np.arange(np.diff(serialized.forest["cats"]["feature_segments"])[self.index])
        bits = 1 << np.arange(max(len(codes) - 1, 1).bit_length())
        stump = create_tree(np.array([1, -1, -1]), self.index, np.zeros(3), booster.num_features())
        serialized.rounds = [
            [(0, to_categorical_tree(stump, [np.union1d(codes[codes & bit > 0], bit)]))] for bit in bits
        ]
        serialized.forest["gbtree_model_param"]["num_parallel_tree"] = "1"
        leaves = serialized.to_booster().predict(matrix, pred_leaf=True)
        return (leaves.reshape(matrix.num_row(), -1) == 2) @ bits

    def _convert_tree(self, tree: SegmentTree, values: np.ndarray, feature_count: int) -> Tree:
        rounded = tree.thresholds.astype(np.float32)
        with np.errstate(over="ignore"):
            bounds = np.where(rounded > tree.thresholds, rounded, np.nextafter(rounded, np.inf))  # They are exclusive.
        conditions = np.where(tree.left_children < 0, values, bounds)
        result = create_tree(tree.left_children, self.index, conditions, feature_count) | {
            "base_weights": values.astype(np.float32),
            "sum_hessian": tree.row_counts.astype(np.float32),
            "default_left": (tree.thresholds != _LOWEST_BIN_THRESHOLD).astype(np.uint8),
        }
        return to_categorical_tree(result, tree.categories) if self.is_categorical else result


def _add_lowest_bin(tree: SegmentTree) -> SegmentTree:
    """Give -inf the offset of the lowest segment, since a QuantileDMatrix predicts its lowest value as -inf.

    The leftmost leaf becomes a split, whose right child keeps the missing values.
    """

    def find_leftmost_path(node: int) -> list[int]:
        return [node] if tree.left_children[node] < 0 else [node, *find_leftmost_path(tree.left_children[node])]

    path = find_leftmost_path(0)
    leaf, lowest_segment = path[-1], find_leftmost_path(path[-1] + 1)[-1]
    left_children, thresholds = np.append(tree.left_children, [-1, -1]), np.append(tree.thresholds, [0, 0])
    left_children[leaf], thresholds[leaf] = len(tree.values), _LOWEST_BIN_THRESHOLD
    row_counts = np.append(tree.row_counts, [1, tree.row_counts[leaf]])
    row_counts[path] += 1
    return SegmentTree(
        left_children, thresholds, [], np.vstack([tree.values, tree.values[[lowest_segment, leaf]]]), row_counts
    )
