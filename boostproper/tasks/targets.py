"""A dataset's labels and weights, validated and converted to contiguous float32 arrays."""

import copy
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from boostproper import validation
from boostproper.device_arrays import to_host
from boostproper.tasks import get_task
from boostproper.tasks.base import Task

type AllreduceSum = Callable[[np.ndarray], np.ndarray]  # Sums an array over the workers of a distributed fit.

ABSENT_PRIOR = 1e-6
_FLOATS = np.dtype(np.float32), np.dtype(np.float64)


def return_local_sums(sums: np.ndarray) -> np.ndarray:
    return sums


class Targets:
    def __init__(
        self, label: Any, weight: ArrayLike | None, task: Task, allreduce_sum: AllreduceSum = return_local_sums
    ) -> None:
        if label is None:
            raise ValueError("labels are missing")
        self.task = task
        self.allreduce_sum = allreduce_sum
        self.label = np.ascontiguousarray(
            task.convert_labels(validation.to_numeric_array(label, "labels", np.float32)), np.float32
        )
        self.shape = (len(self.label), task.columns) if task.columns > 1 else (len(self.label),)
        self.weight = (
            None if weight is None else np.ascontiguousarray(validation.to_numeric_array(weight, "weights", np.float32))
        )
        if self.weight is not None and self.weight.shape != self.label.shape[:1]:
            self._raise_validation_error()

        class_weights, is_invalid = task.sum_class_weights(self.label, self.weight)
        self._set_class_weights(allreduce_sum(class_weights))
        if is_invalid or not 0 < self.total < np.inf:
            self._raise_validation_error()

    @cached_property
    def by_label(self) -> list[Targets]:
        """The binary targets of each label of a multi-label target."""
        weight = self.weight
        weights = list(weight.T) if weight is not None and weight.ndim == 2 else [weight] * self.task.columns
        return [Targets(y, w, get_task(1), self.allreduce_sum) for y, w in zip(self.label.T, weights, strict=True)]

    @cached_property
    def by_cell(self) -> Targets:
        """A multi-label target flattened in row-major order, as one binary target."""
        weight = None if self.weight is None else np.repeat(self.weight, self.task.columns)
        return Targets(self.label.reshape(-1), weight, get_task(1), self.allreduce_sum)

    @property
    def prior(self) -> np.ndarray:
        """The weighted class frequencies: the best constant forecast under every proper rule."""
        return compute_prior(self.class_weights)

    def reweight_classes(self, factors: np.ndarray | None) -> Self:
        """Return a copy with each class's weight multiplied by `factors`, or `self` if that is None."""
        if factors is None:
            return self
        result = copy.copy(self)
        vars(result).pop("by_label", None)
        factors = factors.reshape(2, -1) if self.task.is_multi_label else factors
        result.label, factor = self.task.reweight_classes(self.label, factors)
        result.weight = np.ascontiguousarray(factor if self.weight is None else (factor.T * self.weight).T, np.float32)
        result._set_class_weights(self.class_weights * factors)
        return result

    def validate_predictions(self, prediction: ArrayLike) -> np.ndarray:
        """Return `prediction` as a contiguous float array of `self.shape`. A booster's array is not copied."""
        array = prediction if type(prediction) is np.ndarray else np.asarray(to_host(prediction))
        if array.shape == self.shape and array.dtype in _FLOATS and array.flags.forc:
            return array
        array = validation.to_numeric_array(
            array, "predictions", np.float32 if array.dtype == np.float32 else np.float64
        )
        if not (array.ndim and array.flags.forc):
            array = np.ascontiguousarray(array)
        validation.check_consistent_length(labels=self.label, predictions=array)
        if len(array) and array.shape != self.shape:
            raise ValueError(f"expected {self.task.columns} predictions per row, got shape {array.shape}")
        return array.reshape(self.shape)

    def _set_class_weights(self, class_weights: np.ndarray) -> None:
        self.class_weights = class_weights
        # The sum of the row weights. `np.add.reduce` has less overhead than `sum`.
        self.total = float(np.add.reduce(class_weights, None)) * self.task.classes / class_weights.size

    def _raise_validation_error(self) -> NoReturn:
        if not self.task.is_multi_label:
            validation.validate_labels(self.label, self.task.classes)
        validation.validate_weights(self.weight, len(self.label))
        raise ValueError("labels must sum to 1 in each row, and weights must stay below 1e37")


def expand_soft_labels(label: np.ndarray, weight: np.ndarray | None) -> tuple[Any, np.ndarray, np.ndarray | None]:
    """Return row indices, class indices and weights, in which a soft label becomes one weighted row per class."""
    if label.ndim == 1 and not np.any(label % 1):
        return slice(None), label, weight
    probabilities = label if label.ndim == 2 else np.column_stack([1 - label, label])
    rows, classes = np.nonzero(probabilities)
    return rows, classes, probabilities[rows, classes] * (1 if weight is None else weight[rows])


def get_positive_class_factors(scale_pos_weight: float, task: Task) -> np.ndarray | None:
    """Convert `scale_pos_weight` to factors for `Targets.reweight_classes`."""
    if not 0 < scale_pos_weight < np.inf:
        raise ValueError(f"scale_pos_weight must be a positive number, got {scale_pos_weight!r}")
    if scale_pos_weight != 1 and task.link != "logistic":
        warnings.warn("scale_pos_weight has no effect on a softmax model", stacklevel=2)
    return np.array([1, scale_pos_weight]) if scale_pos_weight != 1 and task.link == "logistic" else None


def compute_prior(class_weights: np.ndarray) -> np.ndarray:
    """Normalize `class_weights`. An absent class gets `ABSENT_PRIOR`, so that its margin is finite."""
    prior = class_weights / class_weights.sum(axis=0)
    if prior.all():
        return prior
    prior = np.where(prior > 0, prior, ABSENT_PRIOR)
    return prior / prior.sum(axis=0)


def count_columns(array: ArrayLike) -> int:
    shape = array.shape if type(array) is np.ndarray else np.shape(array)
    return shape[1] if len(shape) == 2 else 1
