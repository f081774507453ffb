"""Shared trees in LightGBM: the single-output booster that grows them, and the native model that they become."""

from collections.abc import Mapping, Sequence
from typing import Any

import lightgbm as lgb
import numpy as np

from boostproper.aliases import drop_params, resolve_aliases
from boostproper.calibration.transform import AffineTransform
from boostproper.data.dataset import TrainingDataset
from boostproper.lightgbm.model import LightGBMModel, parse_tree_fields
from boostproper.lightgbm.shared_tree_predictor import MIN_TREE_COUNT, PREDICTOR_CACHE, SharedTreePredictor
from boostproper.tasks import Task
from boostproper.training.backend import BoosterAdapter
from boostproper.training.shared_trees.adapter import LeafParameters, SharedLeaves

# Leaves are identified by their values, which these parameters would make equal. They apply only to the shared leaves.
_LEAF_ONLY_PARAMS = ("lambda_l1", "max_delta_step")
_PER_OUTPUT_FIELDS = ("leaf_value", "leaf_weight", "internal_value", "internal_weight")
_LEAF_DECIMALS = 9  # Leaf values are written as scaled integers, which are several times faster to format and parse.


class LightGBMSharedTrees:
    """The `SharedTreeAdapter` for LightGBM."""

    def __init__(
        self,
        booster: BoosterAdapter[lgb.Booster, lgb.Dataset],
        canonical_params: Mapping[str, Any],
        task: Task,
        initial_model: LightGBMModel | None,
    ) -> None:
        self._booster, self.task, self.initial_model = booster, task, initial_model
        self.initial_round_count = initial_model.round_count if initial_model else 0
        self.leaf_only_params = {name: canonical_params[name] for name in _LEAF_ONLY_PARAMS if name in canonical_params}

    def read_leaf_parameters(self) -> LeafParameters:
        params = resolve_aliases(self._booster.booster.params) | self.leaf_only_params
        penalties = (float(params.get(name) or 0) for name in ("lambda_l2", *_LEAF_ONLY_PARAMS))
        return LeafParameters(float(params.get("learning_rate", 0.1)), *penalties)

    def set_params(self, params: Mapping[str, Any]) -> None:
        canonical = resolve_aliases(params)  # Canonical names take precedence over any alias in `booster.params`.
        self.leaf_only_params |= {name: canonical.pop(name) for name in _LEAF_ONLY_PARAMS if name in canonical}
        self._booster.set_params(canonical)

    def get_tree_count(self) -> int:
        return self._booster.get_round_count()

    def compute_initial_margin(self, prior: np.ndarray) -> np.ndarray:
        return np.zeros(self.task.columns)

    def predict_initial_model(self, dataset: TrainingDataset[lgb.Dataset]) -> np.ndarray | None:
        return dataset.initial_model_margin

    def allgather_deltas(self, deltas: np.ndarray, error: float) -> tuple[np.ndarray, float]:
        return deltas, error

    def write_leaves(self, model: LightGBMModel, leaves: Sequence[SharedLeaves], prior: np.ndarray) -> LightGBMModel:
        return _LazySharedTreeModel(model, leaves, self)


def get_single_output_params(params: Mapping[str, Any]) -> dict[str, Any]:
    return drop_params(params, *_LEAF_ONLY_PARAMS) | {"num_class": 1}


class _LazySharedTreeModel(LightGBMModel):
    """Writing K copies of each tree is slow, so they are written only once their final scale is known."""

    def __init__(self, model: LightGBMModel, leaves: Sequence[SharedLeaves], adapter: LightGBMSharedTrees) -> None:
        vars(self).update(vars(model), objective="", task=adapter.task)
        self._leaves, self._adapter = leaves, adapter

    def predict_margins(self, X: Any, base_margin: np.ndarray | None = None) -> np.ndarray:
        return LightGBMModel(self.create_booster(self.scale_trees(1.0, np.zeros(1)), self.task, None)).predict_margins(
            X, base_margin
        )

    def scale_trees(self, slope: Any, shift: np.ndarray) -> list[str]:
        initial_model = self._adapter.initial_model
        trees = initial_model.scale_trees(slope, shift) if initial_model else []
        for tree, leaves in zip(self.trees, self._leaves, strict=False):
            fields = parse_tree_fields(tree)
            values = leaves.order_by_leaf(np.array(fields["leaf_value"].split(), float)) * np.float64(slope)
            trees += _write_tree_copies(fields, values if trees else values + shift)
        return trees

    def create_booster(self, trees: list[str], task: Task | None, transform: AffineTransform | None) -> lgb.Booster:
        booster = super().create_booster(trees, task, transform)
        booster.params |= self._adapter.leaf_only_params
        first_copies = [tree for tree in trees[:: self.task.columns] if isinstance(tree, _SharedTreeText)]
        if len(trees) >= MIN_TREE_COUNT and len(first_copies) * self.task.columns == len(trees):
            texts, values = list(map(str, first_copies)), [tree.values for tree in first_copies]
            PREDICTOR_CACHE[booster] = SharedTreePredictor(booster, self.task, texts, values)
        return booster


class _SharedTreeText(str):
    """A round's first tree, with the leaf values of all K copies, which the predictor then need not parse."""

    values: np.ndarray


def _write_tree_copies(fields: dict[str, str], values: np.ndarray) -> list[str]:
    """Return the tree once per column of `values`. The copies share its gain, and omit the single output's fields."""
    leaf_count, column_count = values.shape
    gains = " ".join([f"{float(gain) / column_count:.4g}" for gain in fields["split_gain"].split()])
    fields = fields | {"split_gain": gains, "shrinkage": "1"}
    common = "0\n" + "".join([f"{name}={text}\n" for name, text in fields.items() if name not in _PER_OUTPUT_FIELDS])
    template = "leaf_value=" + " ".join([f"%de-{_LEAF_DECIMALS}"] * leaf_count) + "\n\n"
    scaled = np.rint(values * 10.0**_LEAF_DECIMALS)
    copies = [common + template % tuple(column) for column in scaled.T.astype(np.int64).tolist()]
    first_copy = _SharedTreeText(copies[0])
    first_copy.values = np.ascontiguousarray(scaled / 10.0**_LEAF_DECIMALS)
    return [first_copy, *copies[1:]]
