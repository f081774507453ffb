"""The interface through which gradients, losses, calibration and shared trees reach the kernels.

A `bind_*` method fixes the arguments that are constant during training, and returns a function to call each round.
That function may own scratch memory, so it must not be called from two threads at once.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from itertools import batched
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from boostproper.compute.chunks import Binder, BoundKernel
from boostproper.compute.shared_trees import SharedTreeKernels, SupportsLeafBasis
from boostproper.device_arrays import to_host
from boostproper.kernels import binary, calibration, crps, multiclass
from boostproper.kernels.formulas import GradientParameters, make_column_formula
from boostproper.kernels.protocols import SupportsLosses
from boostproper.simd.jit import RESULT_COUNT
from boostproper.simd.per_class import allocate_scratch
from boostproper.tasks import Task
from boostproper.tasks.targets import Targets

MAX_FUSED_LOSSES = RESULT_COUNT // 2

# (margin, label, weight, gradient, hessian) -> (has_nan, ...). It fills `gradient` and `hessian`.
type GradientKernel = Callable[[np.ndarray, np.ndarray, np.ndarray | None, np.ndarray, np.ndarray], tuple[float, ...]]
# (prediction, slope, intercept) -> sums and flags. The arrays have been through `Task.reduce_margins`.
type LossKernel = Callable[[np.ndarray, float, np.ndarray], tuple[float, ...]]
# (margin, center, slope, intercept) -> (loss, gradient, hessian), with the slope first and then the intercepts.
type CalibrationKernel = Callable[[np.ndarray, np.ndarray, float, np.ndarray], tuple[float, np.ndarray, np.ndarray]]


class WeightedLabels(NamedTuple):
    """The float32 labels and weights of a weighted mean. `weight_scale` is one over the total weight."""

    label: np.ndarray
    weight: np.ndarray | None
    weight_scale: float


class ComputeBackend(ABC):
    """Selects a task's kernels. A subclass runs them on one processor, whose memory holds the arrays of rows."""

    @abstractmethod
    def upload(self, array: np.ndarray) -> np.ndarray:
        """Return `array` in this backend's memory. It is copied only if it is not there yet."""

    @abstractmethod
    def bind_margin_loader(self, targets: Targets) -> Callable[[ArrayLike], np.ndarray]:
        """Return `targets.validate_predictions`, with its result in this backend's memory."""

    @abstractmethod
    def allocate_margins(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return an uninitialized float32 array."""

    @abstractmethod
    def allocate_derivatives(self, margin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the two uninitialized float32 outputs of a `GradientKernel`, in the shape and order of `margin`."""

    def bind_gradients(
        self, parameters: GradientParameters, task: Task, row_count: int, sums_class_weights: bool = False
    ) -> GradientKernel:
        """With `sums_class_weights`, a binary kernel also returns the values of a `ClassWeightAccumulator`."""
        if task.classes > 2 or task.is_multi_label:
            formula = make_column_formula(parameters, task.is_multi_label)
            return self._bind_chunks(
                lambda bind: bind(multiclass.compute_gradients, formula, allocate_scratch(task.columns)),
                row_count,
                task.columns,
            )
        rule_formula, slope, intercept, *factors = parameters
        shift = 0.0 if intercept is None else task.reduce_margins(intercept)[0]
        is_streamed = task.columns == 1 and self._streams_derivatives(row_count)
        constants = rule_formula, slope, shift, *factors, is_streamed, sums_class_weights
        kernel = self._bind_chunks(lambda bind: bind(binary.compute_gradients, *constants), row_count, 1)
        return kernel if task.columns == 1 else partial(_compute_two_column_gradients, kernel, task)

    def bind_losses(
        self, formulas: Sequence[SupportsLosses], task: Task, labels: WeightedLabels, is_probability: bool
    ) -> LossKernel:
        """The kernel returns two values per formula: its mean loss, and whether a row was NaN or clipped."""
        if len(formulas) > MAX_FUSED_LOSSES:
            batches = batched(formulas, MAX_FUSED_LOSSES, strict=False)
            kernels = [self.bind_losses(batch, task, labels, is_probability) for batch in batches]
            return lambda *arguments: tuple([value for kernel in kernels for value in kernel(*arguments)])
        constants = tuple(formulas), *labels, is_probability
        if task.classes == 2:
            return self._bind_chunks(lambda bind: bind(binary.sum_losses, *constants), len(labels.label), 1)
        return self._bind_chunks(
            lambda bind: bind(multiclass.sum_losses, *constants, allocate_scratch(task.columns)),
            len(labels.label),
            task.columns,
        )

    def bind_crps(self, labels: WeightedLabels, integer_correction: np.ndarray, bin_terms: np.ndarray) -> LossKernel:
        """The kernel's first value is the mean CRPS. `labels.label` holds target values, not bin indices."""
        bin_count = bin_terms.shape[1]
        return self._bind_chunks(
            lambda bind: bind(crps.sum_crps, *labels, integer_correction, bin_terms, allocate_scratch(bin_count)),
            len(labels.label),
            bin_count,
        )

    def bind_calibration(self, task: Task, labels: WeightedLabels, base: np.ndarray | None) -> CalibrationKernel:
        """The kernel returns the capped log loss of base + slope·(margin - base - center) + intercept."""
        row_count = len(labels.label)
        if task.classes == 2:
            kernel = self._bind_chunks(lambda bind: bind(calibration.sum_binary_terms, *labels, base), row_count, 1)
            return partial(_compute_binary_calibration_terms, kernel)

        def bind_chunk(bind: Binder) -> BoundKernel:
            chunk_kernel = bind(calibration.sum_multiclass_terms, *labels, base, allocate_scratch(task.columns))
            return partial(self._sum_softmax_calibration_terms, chunk_kernel)

        return partial(_compute_softmax_calibration_terms, self._bind_chunks(bind_chunk, row_count, task.columns))

    @abstractmethod
    def bind_shared_trees(self, initial_margin: np.ndarray, solver: SupportsLeafBasis) -> SharedTreeKernels:
        """`initial_margin` is from `allocate_margins`, with the shape (rows, K). It may be updated in place."""

    @abstractmethod
    def _bind_chunks(
        self, bind_chunk: Callable[[Binder], BoundKernel], row_count: int, column_count: int
    ) -> BoundKernel:
        """Call `bind_chunk` for each chunk of the rows, and return a function that adds the chunks' results."""

    @abstractmethod
    def _allocate_sums(self, *shape: int) -> np.ndarray:
        """Return float64 zeros for `Array.accumulate`, with an additional last axis of partial sums."""

    def _streams_derivatives(self, row_count: int) -> bool:
        return False

    def _sum_softmax_calibration_terms(
        self, kernel: BoundKernel, margin: np.ndarray, center: np.ndarray, slope: float, intercept: np.ndarray
    ) -> tuple[float, float, float, np.ndarray, np.ndarray]:
        class_count = len(intercept)
        class_sums, pair_sums = self._allocate_sums(2, class_count), self._allocate_sums(class_count, class_count)
        loss, g_slope, h_slope, *_ = kernel(margin, center, slope, intercept, class_sums, pair_sums)
        return loss, g_slope, h_slope, to_host(class_sums.sum(axis=2)), to_host(pair_sums.sum(axis=2))


def _compute_two_column_gradients(
    kernel: BoundKernel,
    task: Task,
    margin: np.ndarray,
    label: np.ndarray,
    weight: np.ndarray | None,
    gradient: np.ndarray,
    hessian: np.ndarray,
) -> tuple[float, ...]:
    """The binary `kernel` fills column 1, from which column 0 follows by symmetry."""
    results = kernel(task.reduce_margins(margin), label, weight, gradient[:, 1], hessian[:, 1])
    gradient[:, 0] = -gradient[:, 1]
    hessian[:, 0] = hessian[:, 1]
    return results


def _compute_binary_calibration_terms(
    kernel: BoundKernel, margin: np.ndarray, center: np.ndarray, slope: float, intercept: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    loss, g_slope, g_intercept, h_slope, h_mixed, h_intercept = kernel(margin, center, slope, intercept)
    return loss, np.array([g_slope, g_intercept]), np.array([[h_slope, h_mixed], [h_mixed, h_intercept]])


def _compute_softmax_calibration_terms(
    kernel: BoundKernel, margin: np.ndarray, center: np.ndarray, slope: float, intercept: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    loss, g_slope, h_slope, (g_intercept, h_mixed), lower_triangle = kernel(margin, center, slope, intercept)
    pair_sums = lower_triangle + lower_triangle.T
    hessian = np.empty((len(intercept) + 1,) * 2)
    hessian[0, 0] = h_slope
    hessian[0, 1:] = hessian[1:, 0] = h_mixed
    hessian[1:, 1:] = np.diag(pair_sums.sum(axis=1)) - pair_sums
    return loss, np.concatenate([[g_slope], g_intercept]), hessian
