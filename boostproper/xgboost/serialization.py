"""Edits XGBoost models in their serialized (UBJSON) form."""

import json
from itertools import pairwise
from typing import Any, Self

import numpy as np
import xgboost as xgb

from boostproper.xgboost.ubjson import decode_ubjson, encode_ubjson

type Tree = dict[str, Any]
type Round = list[tuple[int, Tree]]  # (output column, tree) pairs.

_NO_PARENT = 2**31 - 1


class SerializedModel:
    """A decoded model whose arrays are views of the buffer `raw`.

    In-place changes to an array update `raw`. Any other change takes effect only when `document` is encoded again.
    """

    def __init__(self, booster: xgb.Booster) -> None:
        self.raw = booster.save_raw("ubj")
        self.document = decode_ubjson(self.raw)
        self.learner = self.document["learner"]
        self.forest = self.learner["gradient_booster"]["model"]

    @property
    def rounds(self) -> list[Round]:
        trees = list(zip(self.forest["tree_info"], self.forest["trees"], strict=True))
        return [trees[start:stop] for start, stop in pairwise(self.forest["iteration_indptr"])]

    @rounds.setter
    def rounds(self, rounds: list[Round]) -> None:
        trees = [pair for round_trees in rounds for pair in round_trees]
        self.forest["trees"] = [tree | {"id": index} for index, (_, tree) in enumerate(trees)]
        self.forest["tree_info"] = [column for column, _ in trees]
        self.forest["iteration_indptr"] = np.cumsum([0, *map(len, rounds)]).tolist()
        self.forest["gbtree_model_param"]["num_trees"] = str(len(trees))

    @property
    def weighted_trees(self) -> list[tuple[slice, Tree, float]]:
        """The output columns, the tree and the dropout weight of each tree."""
        weights = self.forest.get("weight_drop", [])
        return [
            (slice(column, column + get_leaf_width(tree)), tree, float(weights[index]) if len(weights) else 1.0)
            for index, (column, tree) in enumerate(zip(self.forest["tree_info"], self.forest["trees"], strict=True))
        ]

    def fold_dropout(self) -> Self:
        """Multiply each tree by its dropout weight and remove the weights, so that trees can be added or split."""
        for _, tree, weight in self.weighted_trees:
            if weight != 1:
                map_tree(tree, np.full(get_leaf_width(tree), weight))
        self.forest.pop("weight_drop", None)
        return self

    def map_leaves(self, slope: float | np.ndarray, shift: np.ndarray) -> None:
        """Map each column's sum of trees to `slope * sum + shift`. The shift goes into the column's first tree."""
        slope = np.broadcast_to(slope, shift.shape)
        remaining_shift = shift.astype(float)
        for columns, tree, weight in self.weighted_trees:
            map_tree(tree, slope[columns], remaining_shift[columns] / weight)
            remaining_shift[columns] = 0

    def to_booster(self) -> xgb.Booster:
        return xgb.Booster(model_file=encode_ubjson(self.document))

    def to_configured_booster(self, source: xgb.Booster) -> xgb.Booster:
        """Return a Booster with the training parameters of `source`, which a serialized model does not hold."""
        config = json.loads(source.save_config())
        config["learner"]["gradient_booster"]["gbtree_model_param"] = self.forest["gbtree_model_param"]
        booster = self.to_booster()
        booster.load_config(json.dumps(config, ensure_ascii=False))
        return booster


def get_leaf_width(tree: Tree) -> int:
    return max(int(tree["tree_param"]["size_leaf_vector"]), 1)


def get_leaf_values(tree: Tree) -> np.ndarray:
    """Return an array of shape (leaves, leaf width), in node order."""
    is_leaf = tree["left_children"] == -1
    if (width := get_leaf_width(tree)) == 1:
        return tree["split_conditions"][is_leaf, None]
    return tree["leaf_weights"].reshape(-1, width)[tree["right_children"][is_leaf]]


def create_tree(left_children: np.ndarray, feature: int, conditions: np.ndarray, feature_count: int) -> Tree:
    """Return a tree that splits only `feature`, and sends missing values left. A right child follows its sibling."""
    node_count, splits = len(left_children), np.flatnonzero(left_children >= 0)
    parents = np.full(node_count, _NO_PARENT, np.int32)
    parents[left_children[splits]] = parents[left_children[splits] + 1] = splits
    sizes = {"num_deleted": 0, "num_feature": feature_count, "num_nodes": node_count, "size_leaf_vector": 1}
    return {
        **{name: np.zeros(node_count, np.float32) for name in ("base_weights", "loss_changes", "sum_hessian")},
        **{name: np.zeros(0, np.int32) for name in ("categories", "categories_nodes")},
        **{name: np.zeros(0, np.int64) for name in ("categories_segments", "categories_sizes")},
        "default_left": np.ones(node_count, np.uint8),
        "left_children": left_children.astype(np.int32),
        "right_children": np.where(left_children >= 0, left_children + 1, -1).astype(np.int32),
        "parents": parents,
        "split_conditions": conditions.astype(np.float32),
        "split_indices": np.full(node_count, feature, np.int32),
        "split_type": np.zeros(node_count, np.uint8),
        "tree_param": {name: str(size) for name, size in sizes.items()},
    }


def to_categorical_tree(tree: Tree, categories: list[np.ndarray]) -> Tree:
    """Return `tree` with categorical splits. `categories` has the codes that go right at each split, in node order."""
    is_split = tree["left_children"] >= 0
    sizes = np.array([len(codes) for codes in categories], np.int64)
    return tree | {
        "categories": np.concatenate(categories).astype(np.int32),
        "categories_nodes": np.flatnonzero(is_split).astype(np.int32),
        "categories_segments": sizes.cumsum() - sizes,
        "categories_sizes": sizes,
        "split_type": is_split.astype(np.uint8),
    }


def truncate_rounds(booster: xgb.Booster, round_count: int) -> xgb.Booster:
    truncated = booster[:round_count]
    truncated.set_attr(**booster.attributes())
    return truncated


def serialize_transformed(booster: xgb.Booster, slope: float | np.ndarray, shift: np.ndarray) -> bytearray:
    """Serialize `booster` with each column's sum of trees mapped to `slope * sum + shift`."""
    serialized = SerializedModel(booster)
    serialized.map_leaves(slope, shift)
    return serialized.raw


def map_tree(tree: Tree, slope: np.ndarray, shift: float | np.ndarray = 0.0) -> None:
    """Map the leaf values to `slope * value + shift` in place. `slope` has one entry per column of the tree."""
    is_leaf = tree["left_children"] == -1
    width = len(slope)
    if width == 1:
        values, leaves = tree["split_conditions"].reshape(-1, 1), is_leaf
    else:
        values, leaves = tree["leaf_weights"].reshape(-1, width), slice(None)
    if (weights := _get_node_weights(tree)) is not None:
        # Pruning multiplies a node's weight by the learning rate to make a leaf, so the shift is divided by it.
        learning_rate = _infer_learning_rate(weights[is_leaf], values[leaves]) if np.any(shift) else 1.0
        weights[:] = slope * weights + shift / learning_rate
    values[leaves] = slope * values[leaves] + shift


def _get_node_weights(tree: Tree) -> np.ndarray | None:
    """Return a view of shape (nodes, columns), or None if `multi_projection_ratio` has projected the weights."""
    weights = tree["base_weights"].reshape(len(tree["left_children"]), -1)
    return weights if weights.shape[1] == get_leaf_width(tree) else None


def _infer_learning_rate(weights: np.ndarray, leaves: np.ndarray) -> float:
    """Return the ratio of leaf values to node weights, since a reloaded model has lost its learning rate."""
    weight_norm, leaf_norm = (float(np.abs(array).sum(dtype=float)) for array in (weights, leaves))
    return leaf_norm / weight_norm if weight_norm and leaf_norm else 1.0


def to_vector_leaf_tree(tree: Tree, leaves: np.ndarray) -> Tree:
    """Return `tree` with the leaf values `leaves`, of shape (leaves, columns) and in node order."""
    is_leaf = tree["left_children"] == -1
    right_children = tree["right_children"].copy()
    right_children[is_leaf] = np.arange(len(leaves))  # A leaf's right child is its row in leaf_weights.
    parents = tree["parents"].copy()
    parents[0] = -1
    weights = np.zeros((len(is_leaf), leaves.shape[1]), ">f4")
    weights[is_leaf] = leaves
    tree_param = tree["tree_param"] | {"size_leaf_vector": str(leaves.shape[1])}
    changed_fields = {
        "base_weights": weights,
        "leaf_weights": leaves,
        "right_children": right_children,
        "parents": parents,
    }
    return tree | changed_fields | {"tree_param": tree_param}


def to_scalar_round(trees: Round) -> Round:
    """Replace each vector-leaf tree by one scalar tree per column, and sort the trees by column."""
    scalar_trees: Round = []
    for column, tree in trees:
        scalar_trees += _split_vector_leaf_tree(tree) if get_leaf_width(tree) > 1 else [(column, tree)]
    return sorted(scalar_trees, key=lambda pair: pair[0])


def _split_vector_leaf_tree(tree: Tree) -> Round:
    is_leaf = tree["left_children"] == -1
    width = get_leaf_width(tree)
    leaves = get_leaf_values(tree).T
    node_weights = _get_node_weights(tree)
    weights = np.zeros((width, len(is_leaf)), np.float32) if node_weights is None else node_weights.T.copy()
    conditions = np.tile(tree["split_conditions"], (width, 1))
    conditions[:, is_leaf] = leaves
    parents = tree["parents"].copy()
    parents[0] = _NO_PARENT
    common_fields = {name: value for name, value in tree.items() if name != "leaf_weights"} | {
        "right_children": np.where(is_leaf, -1, tree["right_children"]),
        "parents": parents,
        "loss_changes": tree["loss_changes"] / width,
        "tree_param": tree["tree_param"] | {"size_leaf_vector": "1"},
    }
    return [(k, common_fields | {"base_weights": weights[k], "split_conditions": conditions[k]}) for k in range(width)]
