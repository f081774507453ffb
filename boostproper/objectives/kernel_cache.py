"""Lets a standalone binary objective make one pass over its rows instead of two.

Its scale depends on the base rate, which needs a separate pass. The labels rarely change between rounds, so the kernel
runs with the previous scale while it sums the class weights, and its output is used only if those sums are unchanged.
"""

from collections.abc import Hashable

import numpy as np

from boostproper.compute.backend import GradientKernel
from boostproper.compute.cpu import STANDALONE_BACKEND
from boostproper.objectives.gradients import Gradients

_MAX_ENTRIES = 64
_FLOAT32 = np.dtype(np.float32)
# Each kernel with its expected results. An entry holds no rows and no scratch memory, so threads can share it.
_ENTRIES: dict[Hashable, tuple[GradientKernel, tuple[float, ...]]] = {}


def make_key(objective: Hashable, margin: np.ndarray, label: np.ndarray, weight: np.ndarray | None) -> Hashable:
    """Return None unless the arrays are contiguous vectors. The first 64 labels distinguish cross-validation folds."""
    for array in (label, margin) if weight is None else (label, margin, weight):
        if type(array) is not np.ndarray or array.shape != label.shape or array.strides != (array.itemsize,):
            return None
        if array.dtype != _FLOAT32 and not (array is margin and array.dtype == np.float64):
            return None
    return objective, margin.shape, margin.itemsize, weight is None, label[:64].tobytes()


def try_cached_kernel(
    key: Hashable, margin: np.ndarray, label: np.ndarray, weight: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the gradient and hessian, or None if `key` has no entry or the entry's class weights are stale."""
    if (entry := _ENTRIES.get(key)) is None:
        return None
    kernel, expected = entry
    outputs = STANDALONE_BACKEND.allocate_derivatives(margin)
    return outputs if kernel(margin, label, weight, *outputs)[:4] == expected else None


def store_kernel(key: Hashable, gradients: Gradients) -> None:
    targets = gradients.targets
    if key is None or (gradients.is_limited and targets.weight is not None):  # The limit needs the largest weight.
        return
    if len(_ENTRIES) >= _MAX_ENTRIES:
        _ENTRIES.clear()
    negative_weight, positive_weight = targets.class_weights.tolist()
    # The NaN flag, followed by the results of a `ClassWeightAccumulator`.
    expected = 0, 0 if targets.weight is None else negative_weight, positive_weight, 0
    kernel = STANDALONE_BACKEND.bind_gradients(
        gradients.parameters, targets.task, len(targets.label), sums_class_weights=True
    )
    _ENTRIES[key] = kernel, expected
