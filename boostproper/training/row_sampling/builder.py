"""The steps of a round under row sampling: grow the trees on a sample, send all rows down them, and fit the leaves."""

from collections.abc import Callable, Mapping
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from boostproper.compute.cpu import CpuBackend
from boostproper.data.dataset import TrainingDataset
from boostproper.kernels.refitting import NodeParameters
from boostproper.objectives.gradients import Gradients
from boostproper.training.backend import Derivatives
from boostproper.training.config import TrainingConfig
from boostproper.training.model import Model
from boostproper.training.row_sampling.adapter import SamplingAdapter, TreeStatistics
from boostproper.training.row_sampling.fitters import LeafFitter, add_forest_values
from boostproper.training.row_sampling.sampler import RowSampler
from boostproper.traversal.forest import Forest


class ForestLeaves(NamedTuple):
    """A round's trees, with the values of `LeafFitter.fit_leaves`."""

    forest: Forest
    values: list[np.ndarray]


class SampledTrees:
    """The `TreeBuilder` for `row_sampling="importance"`.

    `create_fitter` is called in the first round, since callbacks can change the initial margins until then.
    """

    def __init__(
        self,
        config: TrainingConfig,
        adapter: SamplingAdapter,
        compute: CpuBackend,
        train: TrainingDataset,
        gradients: Gradients,
        create_fitter: Callable[[Gradients], LeafFitter],
    ) -> None:
        self._adapter, self._compute, self._train = adapter, compute, train
        self._gradients, self._create_fitter = gradients, create_fitter
        rng = np.random.default_rng([config.seed % 2**64, adapter.initial_round_count, adapter.worker_index, 1])
        self._sampler = RowSampler(rng, gradients.targets.allreduce_sum, adapter.max_sample_lifetime)
        self._is_corrected = not config.is_shared  # The gradients of shared trees have a new direction in each round.
        self._get_features = cache(adapter.bin_features)
        self._sample: object = None
        self._forest: Forest | None = None
        self._statistics: list[TreeStatistics] = []
        # The fitter reads the previous round's leaves while this round's are written.
        shape = 1 if config.is_shared else config.task.columns, len(gradients.targets.label)
        self._leaf_index, self._spare_leaf_index = np.empty(shape, np.uint16), np.empty(shape, np.uint16)

    def bind_gradients(self, gradients: Gradients) -> None:
        self._gradients = gradients
        if "_fitter" in vars(self):
            self._fitter.bind_gradients(gradients)
        self._sampler.expire_sample()

    def select_rows(self, round_index: int) -> None:
        if self._sampler.select_rows(round_index, self._fitter.compute_norms):
            self._sample = None  # Frees the old sample before the new one is created.
            self._sample = self._adapter.create_sample(self._get_features(self._train), self._sampler.row_indices)

    def compute_gradients(self) -> Derivatives:
        derivatives = self._fitter.compute_gradients(self._sampler.row_indices)
        return self._sampler.sample.weight_derivatives(*derivatives) if self._sampler.sample else derivatives

    def grow_trees(self, round_index: int, gradient: np.ndarray, hessian: np.ndarray) -> None:
        trees = self._adapter.grow_trees(self._sample, round_index, gradient, hessian)
        self._forest = Forest(trees, self._adapter.bins) if trees else None

    def assign_leaves(self) -> Forest | None:
        if self._forest is not None:
            self._leaf_index, self._spare_leaf_index = self._spare_leaf_index, self._leaf_index
            self._forest.assign_leaves(self._get_features(self._train), self._compute.thread_count, self._leaf_index)
        return self._forest

    def solve_leaves(self, forest: Forest | None) -> ForestLeaves | None:
        if forest is None:
            return None
        sums = self._gradients.targets.allreduce_sum(self._fitter.sum_by_leaf(self._leaf_index, forest.max_leaf_count))
        if self._sampler.sample:
            self._sampler.sample.record_trees(self._leaf_index, sums, self._is_corrected)
        statistics = [
            TreeStatistics.from_leaf_sums(tree, leaf_sums, self._node_parameters)
            for tree, leaf_sums in zip(forest.trees, sums, strict=True)
        ]
        self._statistics += statistics
        return ForestLeaves(forest, self._fitter.fit_leaves(self._leaf_index, statistics))

    def add_leaves(self, margin: np.ndarray, dataset: TrainingDataset, leaves: ForestLeaves) -> None:
        leaf_index = self._leaf_index
        if dataset is not self._train:
            leaf_index = leaves.forest.assign_leaves(self._get_features(dataset), self._compute.thread_count)
        add_forest_values(self._compute, margin, leaves.values, leaf_index)

    def set_params(self, params: Mapping[str, Any]) -> None:
        self._fitter.set_params(params)
        self._adapter.set_params(params)
        vars(self).pop("_node_parameters", None)

    def write_leaves(self, model: Model) -> Model:
        return self._fitter.write_leaves(self._adapter.write_statistics(model, self._statistics))

    @cached_property
    def _fitter(self) -> LeafFitter:
        return self._create_fitter(self._gradients)

    @cached_property
    def _node_parameters(self) -> NodeParameters:
        return self._adapter.read_node_parameters()
