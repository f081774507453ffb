"""Reads the feature that defines the segments, and adds their tree to a LightGBM model."""

from typing import Any

import lightgbm as lgb
import numpy as np

from boostproper.calibration.segment_tree import SegmentTree
from boostproper.calibration.transform import AffineTransform
from boostproper.data.dataset import FeatureSource
from boostproper.lightgbm.model import COLUMNS_ATTRIBUTE, LightGBMModel, get_feature_names
from boostproper.training.segment_feature import SegmentFeature, read_sparse_column
from boostproper.traversal.forest import ZERO_TOLERANCE
from boostproper.traversal.sources import is_readable, read_batches

# Values of `decision_type`. Both treat NaN as missing, which goes right at a categorical split and left otherwise.
_CATEGORICAL_SPLIT, _NUMERIC_SPLIT = 9, 10


class LightGBMSegmentFeature(SegmentFeature[lgb.Booster]):
    def __init__(self, model: LightGBMModel, by: str | int) -> None:
        if "\n[linear_tree: 1]" in model.footer:
            raise ValueError(
                f"by={by!r} cannot be used with linear_tree=True, because LightGBM's refit would crash on the "
                "resulting model: omit by, or train with constant leaves"
            )
        booster = model.booster
        names = get_feature_names(booster)
        # LightGBM replaces the spaces in feature names.
        original_names = names and [str(by) if name == str(by).replace(" ", "_") else name for name in names]
        name_lists = [getattr(booster, COLUMNS_ATTRIBUTE, None), original_names]
        constraints = model.fields.get("monotone_constraints", "").replace(" ", ",")
        super().__init__(model, by, booster.num_feature(), name_lists, constraints)
        self._model = model
        # A feature that cannot be split has no recorded type. Numeric splits then serve its codes too.
        self.is_categorical = not model.fields["feature_infos"].split()[self.index].startswith(("[", "none"))

    def read_values(self, X: Any) -> np.ndarray:
        booster = self._model.booster
        X = X if is_readable(X) else np.asarray(X)
        if X.shape[1:] != (booster.num_feature(),):
            raise ValueError(f"the model has {booster.num_feature()} features, but X has shape {X.shape}")
        batches, _ = read_batches(FeatureSource(X), booster.pandas_categorical, np.float64)
        values = np.concatenate([self._read_column(batch) for batch in batches])
        if "\n[zero_as_missing: 1]" in self._model.footer and not self.is_categorical:
            values[abs(values) <= ZERO_TOLERANCE] = np.nan
        return values

    def add_tree(self, booster: lgb.Booster, tree: SegmentTree) -> lgb.Booster:
        model = LightGBMModel(booster)
        trees, values, zeros = model.trees, tree.values, np.zeros(model.task.columns)
        if model.is_average:  # A random forest divides by its number of rounds, which increases by one.
            trees = model.scale_trees(1 + 1 / model.round_count, zeros)
            values = values * (model.round_count + 1)
        template = self._format_template(tree)
        is_split = tree.left_children >= 0
        # The round goes first: `LGBMModel.best_iteration_` cannot be updated, and predicting up to it must include it.
        trees = [template.format(_join(column[~is_split]), _join(column[is_split])) for column in values.T] + trees
        trees = [f"{index}\n{text.partition('\n')[2]}" for index, text in enumerate(trees)]
        result = model.create_booster(trees, model.task, AffineTransform(1.0, zeros))
        if result.best_iteration > 0:
            result.best_iteration = result.current_iteration()
        return result

    def _read_column(self, batch: Any) -> np.ndarray:
        if isinstance(batch, np.ndarray):
            return batch[:, self.index].astype(float)
        return read_sparse_column(batch, self.index, 0.0)

    def _format_template(self, tree: SegmentTree) -> str:
        """Return a tree's text without its index, with placeholders for its leaves' and its splits' values."""
        is_split = tree.left_children >= 0
        split_count = int(is_split.sum())
        node_ids = np.where(is_split, is_split.cumsum() - 1, -(~is_split).cumsum())  # Leaf i is written as -1 - i.
        children = node_ids[1:].reshape(-1, 2)
        thresholds, category_fields = tree.thresholds[is_split], {}
        if self.is_categorical:  # The listed categories go left, and the threshold is the index of their bitset.
            thresholds, children = np.arange(split_count), children[:, ::-1]
            bitsets = list(map(_to_bitset, tree.categories))
            boundaries = np.cumsum([0, *map(len, bitsets)])
            category_fields = {"cat_boundaries": _join(boundaries), "cat_threshold": _join(np.concatenate(bitsets))}
        leaf_counts, split_counts = _join(tree.row_counts[~is_split]), _join(tree.row_counts[is_split])
        fields = {
            "num_leaves": split_count + 1,
            "num_cat": len(tree.categories),
            "split_feature": _join(np.full(split_count, self.index)),
            "split_gain": _join(np.zeros(split_count, int)),  # Feature importances ignore splits without a gain.
            "threshold": _join(thresholds),
            "decision_type": _join(np.full(split_count, _CATEGORICAL_SPLIT if self.is_categorical else _NUMERIC_SPLIT)),
            "left_child": _join(children[:, 0]),
            "right_child": _join(children[:, 1]),
            "leaf_value": "{0}",
            "leaf_weight": leaf_counts,
            "leaf_count": leaf_counts,
            "internal_value": "{1}",
            "internal_weight": split_counts,
            "internal_count": split_counts,
            **category_fields,
            "is_linear": 0,
            "shrinkage": 1,
        }
        return "\n" + "".join([f"{name}={value}\n" for name, value in fields.items()]) + "\n"


def _to_bitset(codes: np.ndarray) -> np.ndarray:
    words = np.zeros(codes.max() // 32 + 1, np.int64)
    np.bitwise_or.at(words, codes // 32, 1 << codes % 32)
    return words


def _join(numbers: np.ndarray) -> str:
    return " ".join(map(repr, numbers.tolist()))
