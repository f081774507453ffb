"""The owners of the training margins under row sampling. Each computes derivatives, and fits leaves to all rows."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from boostproper.compute.backend import GradientKernel
from boostproper.compute.cpu import CpuBackend
from boostproper.objectives.gradients import Gradients
from boostproper.training.backend import BoosterAdapter, Derivatives
from boostproper.training.model import Model
from boostproper.training.row_sampling.adapter import TreeStatistics
from boostproper.training.row_sampling.sample import sum_leaves
from boostproper.training.scalar_leaves import ScalarLeaves
from boostproper.training.shared_trees.updater import SharedLeafSolver


class LeafFitter(Protocol):
    """`leaf_index` has the shape (trees, n). `row_indices` selects training rows, and None selects all of them."""

    def bind_gradients(self, gradients: Gradients) -> None: ...

    def compute_norms(self) -> Derivatives:
        """Return the Euclidean norms of each row's gradient and hessian, up to their signs."""

    def compute_gradients(self, row_indices: np.ndarray | None) -> Derivatives: ...

    def sum_by_leaf(self, leaf_index: np.ndarray, leaf_count: int) -> np.ndarray:
        """Return the sums of the derivatives that the trees were grown on, and the row counts: (trees, leaves, 3)."""

    def fit_leaves(self, leaf_index: np.ndarray, statistics: Sequence[TreeStatistics]) -> list[np.ndarray]:
        """Update the margins, and return each tree's float32 values, of shape (leaves, margins per tree)."""

    def set_params(self, params: Mapping[str, Any]) -> None: ...

    def write_leaves(self, model: Model) -> Model:
        """`model` holds the trees with their `TreeStatistics`."""


class BinaryFitter(ScalarLeaves):
    """One margin per row. Derivatives are stored only for the sample, and recomputed as they are summed by leaf."""

    def __init__(self, booster: BoosterAdapter, compute: CpuBackend, margin: np.ndarray, gradients: Gradients) -> None:
        self._compute, self._kernels = compute, compute.bind_binary_leaves(margin)
        super().__init__(booster, gradients)

    def bind_gradients(self, gradients: Gradients) -> None:
        super().bind_gradients(gradients)
        self._kernels.bind_gradients(gradients)
        self._row_indices: np.ndarray | None = None

    def compute_norms(self) -> Derivatives:
        return self.compute_gradients(None)

    def compute_gradients(self, row_indices: np.ndarray | None) -> Derivatives:
        margin = self._kernels.get_margins(row_indices)
        if row_indices is None:
            return self._gradients(margin)
        if row_indices is not self._row_indices:
            self._bind_sample(row_indices, margin)
        self._sample_kernel(margin, *self._sample_targets, *self._sample_buffers)
        return self._sample_buffers

    def sum_by_leaf(self, leaf_index: np.ndarray, leaf_count: int) -> np.ndarray:
        return self._kernels.sum_by_leaf(leaf_index[0], leaf_count)[None]

    def fit_leaves(self, leaf_index: np.ndarray, statistics: Sequence[TreeStatistics]) -> list[np.ndarray]:
        values = statistics[0].leaf_values.astype(np.float32)
        self._kernels.add_tree(values, leaf_index[0])
        return [values[:, None]]

    def _bind_sample(self, row_indices: np.ndarray, margin: np.ndarray) -> None:
        targets, parameters = self._gradients.targets, self._gradients.parameters
        self._row_indices = row_indices
        self._sample_kernel: GradientKernel = self._compute.bind_gradients(parameters, targets.task, len(margin))
        self._sample_targets = (
            targets.label[row_indices],
            None if targets.weight is None else targets.weight[row_indices],
        )
        self._sample_buffers = self._compute.allocate_derivatives(margin)


class PerClassFitter(ScalarLeaves):
    """K margins per row, each with its own tree."""

    def __init__(self, booster: BoosterAdapter, compute: CpuBackend, margin: np.ndarray, gradients: Gradients) -> None:
        super().__init__(booster, gradients)
        self._compute, self._margin = compute, margin

    def compute_norms(self) -> Derivatives:
        gradient, hessian = (np.einsum("nk,nk->n", x, x, dtype=float) for x in self._gradients(self._margin))
        return np.sqrt(gradient).astype(np.float32), np.sqrt(hessian).astype(np.float32)

    def compute_gradients(self, row_indices: np.ndarray | None) -> Derivatives:
        self._derivatives = self._gradients(self._margin)
        return _take_rows(self._derivatives, row_indices)

    def sum_by_leaf(self, leaf_index: np.ndarray, leaf_count: int) -> np.ndarray:
        return sum_leaves(*self._derivatives, leaf_index, leaf_count)

    def fit_leaves(self, leaf_index: np.ndarray, statistics: Sequence[TreeStatistics]) -> list[np.ndarray]:
        values = [tree.leaf_values.astype(np.float32)[:, None] for tree in statistics]
        add_forest_values(self._compute, self._margin, values, leaf_index)
        return values


class SharedFitter(SharedLeafSolver):
    """K margins per row with one tree for all, which is grown on their projection."""

    def compute_norms(self) -> Derivatives:
        return self._kernels.compute_norms()

    def compute_gradients(self, row_indices: np.ndarray | None) -> Derivatives:
        self._derivatives = self._kernels.project(self._solver.draw_direction(self._rng))
        return _take_rows(self._derivatives, row_indices)

    def sum_by_leaf(self, leaf_index: np.ndarray, leaf_count: int) -> np.ndarray:
        return sum_leaves(*self._derivatives, leaf_index, leaf_count)

    def fit_leaves(self, leaf_index: np.ndarray, statistics: Sequence[TreeStatistics]) -> list[np.ndarray]:
        self._kernels.leaf_index[: leaf_index.shape[1]] = leaf_index[0]
        return [self._solve_values(len(statistics[0].gains) + 1).values]


def add_forest_values(
    compute: CpuBackend, margin: np.ndarray, values: Sequence[np.ndarray], leaf_index: np.ndarray
) -> None:
    """Add each tree's `values` to its own columns of `margin`."""
    columns = margin[:, None] if margin.ndim == 1 else margin
    for tree, (tree_values, tree_leaf_index) in enumerate(zip(values, leaf_index, strict=True)):
        width = tree_values.shape[1]
        compute.add_leaf_values(columns[:, tree * width : (tree + 1) * width], tree_values, tree_leaf_index)


def _take_rows(derivatives: Derivatives, row_indices: np.ndarray | None) -> Derivatives:
    if row_indices is None:
        return derivatives
    gradient, hessian = (array.T.take(row_indices, axis=-1).T for array in derivatives)
    return gradient, hessian
