"""The compute backend for the CPU: it binds the SIMD kernels to row chunks."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from boostproper.compute import chunks
from boostproper.compute.backend import MAX_FUSED_LOSSES, ComputeBackend, LossKernel, WeightedLabels
from boostproper.compute.binary_leaves import BinaryLeafKernels
from boostproper.compute.chunks import Binder, BoundKernel, make_binder
from boostproper.compute.executor import run_tasks
from boostproper.compute.shared_trees import SharedTreeKernels, SupportsLeafBasis
from boostproper.kernels import binary, multiclass, shared_trees
from boostproper.kernels.protocols import SupportsLosses
from boostproper.simd.per_class import allocate_scratch
from boostproper.simd.trace import SUM_WIDTH, allocate_aligned
from boostproper.tasks import Task
from boostproper.tasks.targets import Targets

# From about this row count, non-temporal stores save more time than they add to the booster's read.
MIN_STREAMED_ROWS = 800_000
_PAGE_SIZE = 4096

_add_shared_leaf_values = shared_trees.add_leaf_values.bind()


def get_default_thread_count() -> int:
    """Return OpenMP's default: the first value of OMP_NUM_THREADS, or else the CPUs that this process may use."""
    value = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return (int(value) if value.isdecimal() else 0) or os.process_cpu_count() or 1


def resolve_thread_count(requested: int | str) -> int:
    """As in both boosters, a count that is not positive selects the default."""
    return max(int(requested), 0) or get_default_thread_count()


@dataclass(frozen=True)
class CpuBackend(ComputeBackend):
    """A `ComputeBackend` whose results are bitwise independent of `thread_count`.

    With `is_chunked=False`, gradients, losses and calibration terms take one kernel call at any size.
    """

    thread_count: int = 1
    is_chunked: bool = field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        if self.thread_count < 1:
            raise ValueError(f"thread_count must be at least 1, got {self.thread_count!r}")

    def upload(self, array: np.ndarray) -> np.ndarray:
        return array

    def bind_margin_loader(self, targets: Targets) -> Callable[[ArrayLike], np.ndarray]:
        return targets.validate_predictions

    def allocate_margins(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.empty(shape, np.float32)

    def allocate_derivatives(self, margin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if margin.ndim == 1 and len(margin) >= MIN_STREAMED_ROWS:
            # Large arrays start near a page boundary. Non-temporal stores at the same page offset as an input, or as
            # each other, are up to eight times slower (4K aliasing).
            return allocate_aligned(len(margin), _PAGE_SIZE, 2048), allocate_aligned(len(margin), _PAGE_SIZE, 3072)
        return np.empty_like(margin, np.float32), np.empty_like(margin, np.float32)

    def bind_losses(
        self, formulas: Sequence[SupportsLosses], task: Task, labels: WeightedLabels, is_probability: bool
    ) -> LossKernel:
        if self.is_chunked or len(formulas) > MAX_FUSED_LOSSES:
            return super().bind_losses(formulas, task, labels, is_probability)
        # A standalone metric calls the kernel once, so `Kernel.bind` would only add overhead.
        constants = tuple(formulas), *labels, is_probability
        if task.classes == 2:
            return partial(binary.sum_losses, *constants)
        return partial(multiclass.sum_losses, *constants, allocate_scratch(task.columns))

    def bind_shared_trees(self, initial_margin: np.ndarray, solver: SupportsLeafBasis) -> SharedTreeKernels:
        return SharedTreeKernels(initial_margin, solver, self.thread_count)

    def bind_binary_leaves(self, margin: np.ndarray) -> BinaryLeafKernels:
        """`margin` has shape (rows,), and is updated in place."""
        return BinaryLeafKernels(margin, self.thread_count)

    def add_leaf_values(self, margin: np.ndarray, values: np.ndarray, leaf_index: np.ndarray) -> None:
        """Compute `margin += values[leaf_index]` in place."""
        # Slices of a column-major matrix would compile a slower, strided loop.
        if self.thread_count == 1 or margin.size < chunks.MIN_PARALLEL_MARGINS or not margin.flags.c_contiguous:
            # The bound function has less overhead, but it serves only the argument types of shared trees.
            kernel = _add_shared_leaf_values if leaf_index.dtype == np.uint32 else shared_trees.add_leaf_values
            kernel(margin, values, leaf_index)
        else:
            slices = [slice(rows.start, rows.stop) for rows in chunks.split_rows(*margin.shape)]
            tasks = [partial(shared_trees.add_leaf_values, margin[rows], values, leaf_index[rows]) for rows in slices]
            run_tasks(tasks, self.thread_count)

    def _bind_chunks(
        self, bind_chunk: Callable[[Binder], BoundKernel], row_count: int, column_count: int
    ) -> BoundKernel:
        if not self.is_chunked:
            return bind_chunk(make_binder(range(row_count)))
        return chunks.bind_chunks(
            lambda rows: bind_chunk(make_binder(rows)), row_count, column_count, self.thread_count
        )

    def _allocate_sums(self, *shape: int) -> np.ndarray:
        return np.zeros((*shape, SUM_WIDTH))

    def _streams_derivatives(self, row_count: int) -> bool:
        return row_count >= MIN_STREAMED_ROWS


# For callers that do not know the booster's thread count, and that bind a kernel for a single call.
STANDALONE_BACKEND = CpuBackend(is_chunked=False)
