"""The training margins of a binary model whose leaves the session fits, and the one pass over them in each round."""

from functools import partial

import numpy as np

from boostproper.compute.chunks import BoundKernel, bind_chunks
from boostproper.compute.shared_trees import SupportsGradientParameters
from boostproper.kernels.refitting import SUM_COPIES, gather_margins, sum_binary_leaves
from boostproper.kernels.shared_trees import add_leaf_values
from boostproper.simd.trace import allocate_aligned


class BinaryLeafKernels:
    """Takes ownership of the float32 `margin`. Call `bind_gradients` before the first pass, and after a label change.

    The newest tree stays pending until the next `sum_by_leaf`, which adds it to the margins as it reads them.
    """

    def __init__(self, margin: np.ndarray, thread_count: int) -> None:
        self._margin, self._thread_count = margin, thread_count
        self._values = np.zeros(1, np.float32)
        self._leaf_index = np.zeros(len(margin), np.uint16)

    def bind_gradients(self, gradients: SupportsGradientParameters) -> None:
        formula, _, intercept, *factors = gradients.parameters
        constants = formula, 0.0 if intercept is None else intercept[0], *factors
        inputs = self._margin, gradients.targets.label, gradients.targets.weight
        self._sum_by_leaf = bind_chunks(
            lambda rows: partial(_sum_chunk, sum_binary_leaves.bind(rows, *constants, *inputs)),
            len(self._margin),
            1,
            self._thread_count,
        )

    def add_tree(self, values: np.ndarray, leaf_index: np.ndarray) -> None:
        """`leaf_index` must not change until the next `sum_by_leaf` has returned."""
        self._values, self._leaf_index = values, leaf_index

    def get_margins(self, row_indices: np.ndarray | None) -> np.ndarray:
        """Return the current margins of the given rows, or of all rows."""
        if row_indices is not None:
            margin = np.empty(len(row_indices), np.float32)
            gather_margins(self._margin, self._values, self._leaf_index, row_indices, margin)
            return margin
        if self._values.any():
            add_leaf_values(self._margin[:, None], self._values[:, None], self._leaf_index)
            self._values = np.zeros_like(self._values)
        return self._margin

    def sum_by_leaf(self, leaf_index: np.ndarray, leaf_count: int) -> np.ndarray:
        """Return each leaf's gradient, hessian and row count, in float64. `add_tree` must follow."""
        return self._sum_by_leaf(self._values, self._leaf_index, leaf_index, leaf_count)[0]


def _sum_chunk(
    kernel: BoundKernel, values: np.ndarray, previous_leaf_index: np.ndarray, leaf_index: np.ndarray, leaf_count: int
) -> tuple[np.ndarray]:
    sums = allocate_aligned(2 * leaf_count * SUM_COPIES * 4).view(np.float64)  # No vector then spans two cache lines.
    sums[:] = 0
    kernel(values, previous_leaf_index, leaf_index, sums)
    return (sums.reshape(leaf_count, SUM_COPIES, 4).sum(axis=1)[:, :3],)
