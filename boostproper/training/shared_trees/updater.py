"""The steps of a shared-tree round: project the gradients on one direction, then solve K values for each leaf."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from boostproper.compute.backend import ComputeBackend
from boostproper.compute.cpu import CpuBackend
from boostproper.data.dataset import TrainingDataset
from boostproper.objectives.gradients import Gradients
from boostproper.training.backend import BoosterAdapter, Derivatives
from boostproper.training.config import TrainingConfig
from boostproper.training.model import Model
from boostproper.training.shared_trees.adapter import LeafParameters, SharedLeaves, SharedTreeAdapter
from boostproper.training.shared_trees.indexer import LeafIndexer, LeafPartition
from boostproper.training.shared_trees.solvers import LEAF_SOLVERS, MAX_LEAF_STEP, MIN_L2


class SharedLeafSolver:
    """The base of the classes that own K training margins, which start at `margin`, and solve shared leaves."""

    def __init__(
        self,
        config: TrainingConfig,
        adapter: SharedTreeAdapter,
        compute: ComputeBackend,
        margin: np.ndarray,
        gradients: Gradients,
    ) -> None:
        self._adapter = adapter
        self._prior = gradients.targets.prior
        self._rng = np.random.default_rng([config.seed % 2**64, adapter.initial_round_count])
        self._solver = LEAF_SOLVERS[config.trees](self._prior, config.task.columns)
        self._kernels = compute.bind_shared_trees(margin, self._solver)
        self._leaves: list[SharedLeaves] = []
        self.bind_gradients(gradients)

    def bind_gradients(self, gradients: Gradients) -> None:
        self._targets, self._total_weight = gradients.targets, gradients.total_weight
        self._kernels.bind_gradients(gradients)
        vars(self).pop("_leaf_parameters", None)

    def _solve_values(self, leaf_count: int, partition: LeafPartition | None = None) -> SharedLeaves:
        """Solve the leaves in the kernels' `leaf_index`, which `partition` numbers, or else the booster."""
        parameters = self._leaf_parameters
        sums = [self._targets.allreduce_sum(array) for array in self._kernels.sum_by_leaf(leaf_count)]
        steps = self._solver.solve(sums, parameters).clip(-parameters.max_step, parameters.max_step)
        # The next projection adds these values to the training margins, in the same pass.
        values = self._kernels.pending_values = (parameters.learning_rate * steps).astype(np.float32)
        self._leaves.append(SharedLeaves(partition, values))
        return self._leaves[-1]

    def set_params(self, params: Mapping[str, Any]) -> None:
        self._adapter.set_params(params)
        vars(self).pop("_leaf_parameters", None)

    def write_leaves(self, model: Model) -> Model:
        return self._adapter.write_leaves(model, self._leaves, self._prior)

    @cached_property
    def _leaf_parameters(self) -> LeafParameters:
        requested, targets = self._adapter.read_leaf_parameters(), self._targets
        row_count = targets.allreduce_sum(np.array([len(targets.label)], float))[0]
        mean_weight = self._total_weight / row_count
        l2 = max(requested.l2, MIN_L2 * mean_weight)
        return requested._replace(l2=l2, max_step=requested.max_step or MAX_LEAF_STEP)


class UnsampledSharedTrees(SharedLeafSolver):
    """The part of a `TreeBuilder` that grows a shared tree on all rows. A subclass finds the rows' leaves."""

    def __init__(
        self,
        config: TrainingConfig,
        booster: BoosterAdapter,
        adapter: SharedTreeAdapter,
        compute: ComputeBackend,
        train: TrainingDataset,
        margin: np.ndarray,
        gradients: Gradients,
    ) -> None:
        super().__init__(config, adapter, compute, margin, gradients)
        self._booster, self._train = booster, train

    def select_rows(self, round_index: int) -> None:
        return None

    def compute_gradients(self) -> Derivatives:
        return self._kernels.project(self._solver.draw_direction(self._rng))

    def grow_trees(self, round_index: int, gradient: np.ndarray, hessian: np.ndarray) -> None:
        self._booster.grow_trees(self._train.native, round_index, gradient, hessian)


class SharedTrees(UnsampledSharedTrees):
    """The `TreeBuilder` for `trees="shared"` and `"ordered"` on the host, which reads no features."""

    def __init__(
        self,
        config: TrainingConfig,
        booster: BoosterAdapter,
        adapter: SharedTreeAdapter,
        compute: CpuBackend,
        train: TrainingDataset,
        margin: np.ndarray,
        gradients: Gradients,
    ) -> None:
        super().__init__(config, booster, adapter, compute, train, margin, gradients)
        self._compute = compute
        self._indexer = LeafIndexer(len(margin))
        self._evaluation_rows: dict[TrainingDataset, tuple[LeafIndexer, np.ndarray]] = {}

    def assign_leaves(self) -> LeafPartition | None:
        if len(self._leaves) == self._adapter.get_tree_count():  # LightGBM adds no tree if it finds no split.
            return None
        deltas, error = self._indexer.find_deltas(self._booster.get_margins(self._train.native))
        partition = LeafPartition.from_deltas(*self._adapter.allgather_deltas(deltas, error))
        self._indexer.write_leaf_indices(self._kernels.leaf_index, partition.find_leaves(deltas))
        return partition

    def solve_leaves(self, partition: LeafPartition | None) -> SharedLeaves | None:
        return None if partition is None else self._solve_values(len(partition), partition)

    def add_leaves(self, margin: np.ndarray, dataset: TrainingDataset, leaves: SharedLeaves) -> None:
        assert leaves.partition is not None
        if dataset not in self._evaluation_rows:
            self._evaluation_rows[dataset] = LeafIndexer(len(margin)), np.empty(len(margin), np.uint32)
        indexer, leaf_index = self._evaluation_rows[dataset]
        deltas, _ = indexer.find_deltas(self._booster.get_margins(dataset.native))
        indexer.write_leaf_indices(leaf_index, leaves.partition.find_leaves(deltas))
        self._compute.add_leaf_values(margin, leaves.values, leaf_index)
