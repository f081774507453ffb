"""Row sampling in LightGBM: each sample has a booster of its own, and their trees are collected as text.

One booster cannot change its training set cheaply, since it then predicts the new rows with all of its trees.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import lightgbm as lgb
import numpy as np

from boostproper.aliases import drop_params, get_boosting, is_true, resolve_aliases
from boostproper.data.dataset import TrainingDataset
from boostproper.kernels.refitting import NodeParameters
from boostproper.lightgbm.auxiliary import LogLevel
from boostproper.lightgbm.booster import LightGBMAdapter, can_split
from boostproper.lightgbm.model import LightGBMModel, parse_tree_fields, split_model_text
from boostproper.lightgbm.traversal import convert_tree, create_subset, read_dataset_bins
from boostproper.training.row_sampling.adapter import TreeStatistics, parse_monotone_signs, parse_numbers
from boostproper.training.row_sampling.support import reject_unsupported_sampling
from boostproper.traversal.bins import FeatureBins
from boostproper.traversal.features import BinnedFeatures
from boostproper.traversal.forest import Tree
from boostproper.traversal.sources import bin_source

_SEED_PARAMS = ("seed", "feature_fraction_seed", "bagging_seed", "extra_seed")
_ROW_COUNT_DEFAULTS = {"min_data_in_leaf": 20, "min_data_per_group": 100}


class LightGBMSampling:
    """The `SamplingAdapter` for LightGBM. A sample is a Booster, and the booster in training grows no tree itself."""

    max_sample_lifetime = 16  # Creating a sample takes as long as two rounds on it.
    worker_index = 0

    def __init__(self, booster: LightGBMAdapter, train: TrainingDataset[lgb.Dataset], seed: int) -> None:
        self._booster, self._train = booster, train
        self.initial_round_count = booster.get_round_count()
        self._rng = np.random.default_rng([seed % 2**64, self.initial_round_count, 2])
        self._log_level = LogLevel(booster.booster.params)
        self._log_level.restore()
        self._sample: lgb.Booster | None = None
        self._is_new_sample = False
        self._params = resolve_aliases(booster.booster.params)
        self._changed_params: dict[str, Any] = {}  # By callbacks, in the order of their latest change.

    @cached_property
    def bins(self) -> FeatureBins:
        with self._log_level.suppress_logs():
            return read_dataset_bins(self._train.native)

    def bin_features(self, dataset: TrainingDataset[lgb.Dataset]) -> BinnedFeatures:
        assert dataset.features is not None
        categories = self._train.native.pandas_categorical
        return bin_source(dataset.features, self.bins, categories, np.float64, self._booster.get_thread_count())

    def compute_initial_margins(self, dataset: TrainingDataset[lgb.Dataset], base_margin: np.ndarray | None) -> Any:
        init_score = dataset.native.get_init_score()  # It includes the margins of the model to continue.
        return np.zeros(1) if init_score is None else init_score

    def create_sample(self, features: BinnedFeatures, row_indices: np.ndarray | None) -> lgb.Booster:
        dataset, params = self._train.native, self._params
        if row_indices is None and self._sample is not None and self._sample.train_set is dataset:
            return self._sample  # A new booster would repeat this one's column samples.
        self._sample = None
        with self._log_level.suppress_logs():
            if row_indices is not None:
                dataset = create_subset(dataset, row_indices.tolist())
                offset = int(self._rng.integers(2**31))
                seeds = {name: (int(params[name]) + offset) % 2**31 for name in _SEED_PARAMS if name in params}
                params = {"seed": offset} | params | seeds | {"force_col_wise": True, "force_row_wise": False}
            self._sample = lgb.Booster(params | self._scale_row_counts(dataset) | {"verbosity": -1}, dataset)
            self._reset_sample_params(self._sample, self._changed_params)
        self._sample.pandas_categorical = None  # Otherwise every tree's text would end with the categories.
        self._is_new_sample = True
        return self._sample

    def grow_trees(
        self, sample: lgb.Booster, round_index: int, gradient: np.ndarray, hessian: np.ndarray
    ) -> list[Tree]:
        if not self._can_split:
            return []
        round_count = sample.current_iteration()
        # A booster's first update logs that the objective is a custom one.
        with self._log_level.suppress_logs() if self._is_new_sample else nullcontext():
            is_finished = sample.update(fobj=lambda *_: (gradient, hessian))
        self._is_new_sample = False
        if is_finished and self._booster.get_round_count():  # LightGBM keeps a round without a split only as the first.
            return []
        _, texts, _ = split_model_text(sample.model_to_string(1, round_count))
        self._booster.added_trees += texts
        return [convert_tree(parse_tree_fields(text)) for text in texts]

    def read_node_parameters(self) -> NodeParameters:
        params, bins = self._params, self.bins
        has_partition_splits = bins.table.is_categorical & (bins.edge_counts >= int(params.get("max_cat_to_onehot", 4)))
        max_step = float(params.get("max_delta_step", 0))
        return NodeParameters(
            learning_rate=float(params.get("learning_rate", 0.1)),
            l2=float(params.get("lambda_l2", 0)),
            l1=float(params.get("lambda_l1", 0)),
            max_step=max_step if max_step > 0 else np.inf,
            min_hessian=float(params.get("min_sum_hessian_in_leaf", 1e-3)),
            monotone_signs=parse_monotone_signs(params.get("monotone_constraints"), bins.feature_count),
            extra_l2=has_partition_splits * float(params.get("cat_l2", 10)),
            fits_single_leaf=False,
        )

    def set_params(self, params: Mapping[str, Any]) -> None:
        received = resolve_aliases(self._booster.booster.params)  # Shared trees withhold some parameters.
        changes = {name: value for name, value in resolve_aliases(params).items() if name in received}
        check_row_sampling_support(changes)
        self._params |= changes
        self._changed_params = drop_params(self._changed_params, *changes) | changes
        if self._sample is not None:
            self._reset_sample_params(self._sample, changes)

    def write_statistics(self, model: LightGBMModel, statistics: Sequence[TreeStatistics]) -> LightGBMModel:
        first_tree = self.initial_round_count * model.task.columns
        trees = [*model.trees[:first_tree], *map(_write_tree, model.trees[first_tree:], statistics, strict=False)]
        return LightGBMModel(model.create_booster(trees, None, None), -1)

    @cached_property
    def _can_split(self) -> bool:
        return can_split(self._train.native)

    def _reset_sample_params(self, sample: lgb.Booster, changes: Mapping[str, Any]) -> None:
        """Set one at a time, since LightGBM would otherwise choose among aliases by their names."""
        row_counts = self._scale_row_counts(sample.train_set)
        for name, value in changes.items():
            sample.reset_parameter({name: row_counts.get(name, value)})

    def _scale_row_counts(self, sample: lgb.Dataset) -> dict[str, int]:
        """LightGBM takes a leaf's share of the hessian as its share of the rows, of which a sample has fewer."""
        params, fraction = self._params, sample.num_data() / self._train.native.num_data()
        return {
            name: max(round(int(params.get(name, default)) * fraction), 1)
            for name, default in _ROW_COUNT_DEFAULTS.items()
        }


def check_row_sampling_support(canonical_params: Mapping[str, Any]) -> None:
    boosting = get_boosting(canonical_params)
    penalties = [value for name, value in canonical_params.items() if name.startswith("cegb_penalty")]
    reject_unsupported_sampling(
        dart=boosting == "dart",
        linear_tree=is_true(canonical_params.get("linear_tree")),
        path_smooth=float(canonical_params.get("path_smooth", 0)),
        goss="goss" in (boosting, str(canonical_params.get("data_sample_strategy")).lower()),
        cegb=any(parse_numbers(penalty).any() for penalty in penalties),
    )


def _write_tree(text: str, nodes: TreeStatistics) -> str:
    if not (split_count := len(nodes.gains)):
        return re.sub(r"(?m)^leaf_count=.*", f"leaf_count={nodes.row_counts[0]}", text)
    fields = parse_tree_fields(text) | {
        "split_gain": _format_array(nodes.gains),
        "shrinkage": repr(nodes.learning_rate),
    }
    for name, values in (
        ("value", nodes.learning_rate * nodes.steps),
        ("weight", nodes.covers),
        ("count", nodes.row_counts),
    ):
        fields[f"internal_{name}"] = _format_array(values[:split_count])
        fields[f"leaf_{name}"] = _format_array(values[split_count:])
    return "0\n" + "".join([f"{name}={value}\n" for name, value in fields.items()]) + "\n"


def _format_array(values: np.ndarray) -> str:
    return " ".join(map(repr, values.tolist()))
