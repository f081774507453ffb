"""Row sampling in XGBoost: the booster in training grows each round on a small matrix with the training set's cuts."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import xgboost as xgb
from xgboost import collective

from boostproper.data.dataset import TrainingDataset
from boostproper.kernels.refitting import NodeParameters
from boostproper.training.row_sampling.adapter import TreeStatistics, parse_monotone_signs
from boostproper.training.row_sampling.support import UnsupportedRowSamplingError, reject_unsupported_sampling
from boostproper.traversal.bins import FeatureBins
from boostproper.traversal.features import BinnedFeatures
from boostproper.traversal.forest import Tree
from boostproper.xgboost.booster import XGBoostAdapter
from boostproper.xgboost.model import XGBoostModel, get_tree_params, has_dropout_params
from boostproper.xgboost.sample_rows import RowDecoder, SampleIterator
from boostproper.xgboost.serialization import SerializedModel
from boostproper.xgboost.traversal import (
    Categories,
    bin_dataset,
    convert_tree,
    read_matrix_bins,
    read_model_categories,
    sort_nodes,
)


class XGBoostSampling:
    """The `SamplingAdapter` for XGBoost. A sample is a QuantileDMatrix, which is rebuilt from the rows' bin codes."""

    max_sample_lifetime = 64  # Creating a sample takes as long as 15 rounds on it.

    def __init__(self, booster: XGBoostAdapter, train: TrainingDataset[xgb.DMatrix]) -> None:
        check_row_sampling_support({}, booster.settings)  # `before_training` may have set parameters.
        self._booster, self._train = booster, train
        self.worker_index = collective.get_rank()
        self.initial_round_count = booster.get_round_count()

    @cached_property
    def bins(self) -> FeatureBins:
        matrix = self._train.native
        if not isinstance(matrix, xgb.QuantileDMatrix):
            self._compute_cuts(matrix)
        return read_matrix_bins(matrix)

    def bin_features(self, dataset: TrainingDataset[xgb.DMatrix]) -> BinnedFeatures:
        return bin_dataset(dataset, self.bins, self._categories, self._booster.get_thread_count())

    def compute_initial_margins(self, dataset: TrainingDataset[xgb.DMatrix], base_margin: np.ndarray | None) -> Any:
        if self.initial_round_count:
            rounds = 0, self.initial_round_count
            return self._booster.booster.predict(dataset.native, output_margin=True, iteration_range=rounds)
        return self._booster.get_initial_margin() if base_margin is None else base_margin

    def create_sample(self, features: BinnedFeatures, row_indices: np.ndarray | None) -> xgb.DMatrix:
        matrix = self._train.native
        if row_indices is None and not self._train.is_partial:
            return matrix
        row_indices = np.arange(features.row_count) if row_indices is None else row_indices
        if not len(row_indices) and features.row_count:  # XGBoost rejects a worker's empty matrix with categories.
            row_indices = np.zeros(1, np.int32)
        rows = SampleIterator(RowDecoder(features, self._categories), row_indices, matrix)
        sample = self._create_matrix(rows)
        if (feature_weights := matrix.get_float_info("feature_weights")).size:
            sample.set_info(feature_weights=feature_weights)
        return sample

    def grow_trees(
        self, sample: xgb.DMatrix, round_index: int, gradient: np.ndarray, hessian: np.ndarray
    ) -> list[Tree]:
        if not len(gradient):  # An empty sample may hold one row as padding.
            gradient = hessian = np.zeros((sample.num_row(), *gradient.shape[1:]), np.float32)
        self._booster.boost(sample, round_index, gradient, hessian)
        return [convert_tree(tree) for _, tree in self._booster.read_newest_round()]

    def read_node_parameters(self) -> NodeParameters:
        params, feature_count = get_tree_params(self._booster.settings), self.bins.feature_count
        return NodeParameters(
            learning_rate=float(params["eta"]),
            l2=float(params["lambda"]),
            l1=float(params["alpha"]),
            max_step=float(params["max_delta_step"]) or np.inf,
            min_hessian=max(float(params["min_child_weight"]), 1e-16),
            monotone_signs=parse_monotone_signs(params["monotone_constraints"], feature_count),
            extra_l2=np.zeros(feature_count),
        )

    def set_params(self, params: Mapping[str, Any]) -> None:
        check_row_sampling_support(params, self._booster.settings)

    def write_statistics(self, model: XGBoostModel, statistics: Sequence[TreeStatistics]) -> XGBoostModel:
        serialized = SerializedModel(model.booster)
        first_tree = serialized.forest["iteration_indptr"][self.initial_round_count]
        for tree, nodes in zip(serialized.forest["trees"][first_tree:], statistics, strict=False):
            is_leaf = tree["left_children"] == -1
            node_order = sort_nodes(tree)
            tree["base_weights"][node_order] = nodes.steps
            tree["sum_hessian"][node_order] = nodes.covers
            tree["loss_changes"][~is_leaf] = nodes.gains
            tree["split_conditions"][is_leaf] = nodes.leaf_values
        booster = xgb.Booster(model_file=serialized.raw)
        booster.load_config(model.booster.save_config())
        return XGBoostModel(booster)

    @cached_property
    def _categories(self) -> Categories:
        return read_model_categories(self._booster.booster, self._train.native)

    def _compute_cuts(self, matrix: xgb.DMatrix) -> None:
        """A DMatrix computes its cuts when it is first a reference. Only training replaces those of an earlier run."""
        try:
            self._create_matrix(np.full((1, matrix.num_col()), np.nan), feature_types=matrix.feature_types)
        except xgb.core.XGBoostError:  # That run had another `max_bin` or `tree_method`.
            settings = self._booster.settings
            params = {name: settings.model_params[name] for name in ("num_class", "num_target")}
            params |= {"objective": settings.objective, "max_bin": get_tree_params(settings)["max_bin"], "max_depth": 1}
            zeros = np.zeros((matrix.num_row(), settings.task.columns), np.float32)
            booster = xgb.Booster(params | {"nthread": self._booster.get_thread_count()})
            booster.boost(matrix, 0, grad=zeros, hess=zeros)

    def _create_matrix(self, rows: object, **options: Any) -> xgb.QuantileDMatrix:
        max_bin = int(get_tree_params(self._booster.settings)["max_bin"])
        options |= {"ref": self._train.native, "max_bin": max_bin, "nthread": self._booster.get_thread_count()}
        return xgb.QuantileDMatrix(rows, enable_categorical=True, **options)


def check_row_sampling_support(params: Mapping[str, Any], model: XGBoostModel | None) -> None:
    """`model` supplies the parameters that `params` lacks."""
    has_updater = "updater" in params
    params = get_tree_params(model) | dict(params)
    reject_unsupported_sampling(
        dart=has_dropout_params(params),
        num_parallel_tree=int(params.get("num_parallel_tree", 1)) != 1,
        process_type=params.get("process_type") == "update",
        multi_strategy=params.get("multi_strategy") == "multi_output_tree",
        tree_method=params.get("tree_method", "auto") not in ("auto", "hist"),
        updater=has_updater,
    )


def check_matrix_support(matrices: Sequence[xgb.DMatrix]) -> None:
    if any(isinstance(matrix, xgb.ExtMemQuantileDMatrix) for matrix in matrices):
        raise UnsupportedRowSamplingError(
            'row_sampling="importance" keeps a byte for every feature value in memory, '
            "so it cannot take an ExtMemQuantileDMatrix: pass a QuantileDMatrix or a DMatrix"
        )
