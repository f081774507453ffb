"""The K training margins of a shared-tree model, and the two passes over them in each round."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np

from boostproper.compute.chunks import Binder, BoundKernel, bind_chunks, make_binder
from boostproper.kernels.formulas import GradientParameters, make_column_formula
from boostproper.kernels.shared_trees import (
    compute_derivative_norms,
    project_derivatives,
    sum_diagonal_terms,
    sum_polynomial_terms,
)
from boostproper.simd.per_class import allocate_scratch
from boostproper.simd.tiles import ceil_div, to_tiled_array
from boostproper.simd.transpose import GROUP_SIZE
from boostproper.tasks.targets import Targets


class SupportsLeafBasis(Protocol):
    """The part of a leaf solver that determines which sums it needs."""

    @property
    def basis(self) -> np.ndarray | None:
        """The (degree, K) basis of the leaf values, or None if each class has an independent value."""


class SupportsGradientParameters(Protocol):
    """The part of `Gradients` that the shared-tree kernels read."""

    targets: Targets
    parameters: GradientParameters
    total_weight: float


class SharedTreeKernels:
    """Holds the training margins in tiles. Call `bind_gradients` before the first pass, and after a label change.

    The caller writes each row's leaf in the newest tree into `leaf_index`, in place, and assigns that tree's
    (leaves, K) values to `pending_values`. The next `project` adds them to the margins.
    """

    def __init__(self, initial_margin: np.ndarray, solver: SupportsLeafBasis, thread_count: int = 1) -> None:
        self.row_count, self.column_count = initial_margin.shape
        self.solver = solver
        self.thread_count = thread_count
        self.margin = self._to_tiles(initial_margin)
        self._gradient, self._hessian = self._allocate_rows(np.float32), self._allocate_rows(np.float32)
        self._outputs = self._gradient[: self.row_count], self._hessian[: self.row_count]
        self._group_count = ceil_div(self.column_count, GROUP_SIZE)
        self._allocate_leaf_table(1)
        self.leaf_index = self._allocate_rows(np.uint32)
        self.pending_values = self._zero_values

    def bind_gradients(self, gradients: SupportsGradientParameters) -> None:
        targets = gradients.targets
        basis = self.solver.basis
        formula = make_column_formula(gradients.parameters, targets.task.is_multi_label)
        weight = np.ones(self.row_count, np.float32) if targets.weight is None else targets.weight
        inputs = formula, self.margin, self._to_tiles(targets.label), self._to_tiles(weight), self.leaf_index

        self._norm_inputs = inputs[:-1]

        def bind_projection(bind: Binder) -> BoundKernel:
            scratch = allocate_scratch(self.column_count)
            return bind(project_derivatives, *inputs, scratch, self._gradient, self._hessian)

        def bind_sums(bind: Binder) -> BoundKernel:
            scratch = allocate_scratch(self.column_count)
            if basis is None:
                return self._bind_sums(bind(sum_diagonal_terms, *inputs, scratch), [self._group_count])
            kernel = bind(sum_polynomial_terms, *inputs, scratch, range(len(basis)), basis.astype(np.float32))
            product_group_count = ceil_div(len(basis) * (len(basis) + 1) // 2, 2 * GROUP_SIZE)
            return self._bind_sums(kernel, [self._group_count, product_group_count])

        self._project = self._bind_chunks(bind_projection, gradients.total_weight)
        self._sum_by_leaf = self._bind_chunks(bind_sums, gradients.total_weight)

    def project(self, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Add `pending_values` to the margins, and return each row's gradient and hessian along `direction`.

        Every call refills the same two float32 arrays.
        """
        leaf_count = len(self.pending_values)
        if leaf_count > len(self._leaf_table):
            self._allocate_leaf_table(leaf_count)
        self._leaf_table[:leaf_count, : self.column_count] = self.pending_values
        self._project(self._leaf_table, direction.astype(np.float32))
        self.pending_values = self._zero_values  # If the booster finds no split, it adds no tree.
        return self._outputs

    def compute_norms(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's gradient and hessian norm before `pending_values`, in the arrays of `project`."""
        compute_derivative_norms(*self._norm_inputs, allocate_scratch(self.column_count), self._gradient, self._hessian)
        return self._outputs

    def sum_by_leaf(self, leaf_count: int) -> tuple[np.ndarray, ...]:
        """Return the float64 sums that the solver takes, each of shape (leaf_count, groups, 8)."""
        return self._sum_by_leaf(leaf_count)

    def _allocate_leaf_table(self, leaf_count: int) -> None:
        self._leaf_table = np.zeros((leaf_count, self._group_count * GROUP_SIZE), np.float32)
        self._zero_values = np.zeros((leaf_count, self.column_count), np.float32)
        self._zero_values.flags.writeable = False

    def _to_tiles(self, rows: np.ndarray) -> np.ndarray:
        return to_tiled_array(rows)

    def _allocate_rows(self, dtype: type[np.generic]) -> np.ndarray:
        """Return a zero for each row, of a 32-bit `dtype`."""
        return to_tiled_array(np.zeros(self.row_count, np.float32)).view(dtype)

    def _bind_chunks(self, bind_chunk: Callable[[Binder], BoundKernel], total_weight: float) -> BoundKernel:
        shape = self.row_count, self.column_count
        return bind_chunks(lambda rows: bind_chunk(make_binder(rows)), *shape, self.thread_count)

    def _bind_sums(self, kernel: BoundKernel, group_counts: list[int]) -> BoundKernel:
        """Return a function of the leaf count that allocates the sums of `kernel`, and returns them filled."""
        return partial(_collect_sums, kernel, group_counts)


def _collect_sums(kernel: BoundKernel, group_counts: list[int], leaf_count: int) -> tuple[np.ndarray, ...]:
    sums = tuple([np.zeros((leaf_count, group_count, 2 * GROUP_SIZE)) for group_count in group_counts])
    kernel(*sums)
    return sums
