"""Three classes or more, with class indices or rows of probabilities as labels."""

import numpy as np
from scipy.special import softmax

from boostproper import validation
from boostproper.kernels import multiclass
from boostproper.simd.per_class import allocate_scratch
from boostproper.simd.trace import SUM_WIDTH
from boostproper.tasks.base import Task


class MultiColumnTask(Task):
    """The base class of the tasks that support shared trees."""


class Softmax(MultiColumnTask):
    link = "softmax"

    def __init__(self, class_count: int) -> None:
        self.columns = self.classes = class_count

    def convert_labels(self, label: np.ndarray) -> np.ndarray:
        return label if label.shape[1:] in ((), (self.classes,)) else validation.validate_labels(label, self.classes)

    def sum_class_weights(self, label: np.ndarray, weight: np.ndarray | None) -> tuple[np.ndarray, float]:
        sums = np.zeros((self.classes, SUM_WIDTH))
        is_invalid = multiclass.sum_class_weights(label, weight, sums, allocate_scratch(self.classes))[0]
        return sums.sum(axis=1), is_invalid

    def reweight_classes(self, label: np.ndarray, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return label, factors[label.astype(np.intp)]

    def to_margins(self, probabilities: np.ndarray) -> np.ndarray:
        return np.log(probabilities)

    def to_probabilities(self, margin: np.ndarray) -> np.ndarray:
        return softmax(margin, axis=1)
