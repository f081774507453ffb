"""Two classes, with labels in [0, 1]."""

import numpy as np
from scipy.special import expit, softmax

from boostproper import validation
from boostproper.kernels import binary
from boostproper.tasks.base import Task


class Binary(Task):
    """One margin per row: the log-odds of class 1."""

    columns = 1
    classes = 2
    link = "logistic"

    def convert_labels(self, label: np.ndarray) -> np.ndarray:
        return validation.validate_labels(label) if label.ndim == 2 else label

    def sum_class_weights(self, label: np.ndarray, weight: np.ndarray | None) -> tuple[np.ndarray, float]:
        negative_weight, positive_weight, is_invalid, *_ = binary.sum_class_weights(label, weight)
        return np.array(
            [len(label) - positive_weight if weight is None else negative_weight, positive_weight]
        ), is_invalid

    def reweight_classes(self, label: np.ndarray, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # A soft label mixes both classes, so reweighting also changes the label.
        negative, positive = factors.tolist() if factors.ndim == 1 else factors
        factor = negative * (1 - label) + positive * label
        return np.divide(positive * label, factor, out=label.copy(), where=factor > 0), factor

    def to_margins(self, probabilities: np.ndarray) -> np.ndarray:
        return np.log(probabilities[1:] / probabilities[0])

    def to_probabilities(self, margin: np.ndarray) -> np.ndarray:
        return expit(margin)


class TwoColumns(Binary):
    """A softmax over two classes, whose margins differ by the log-odds."""

    columns = 2
    link = "softmax"

    def to_margins(self, probabilities: np.ndarray) -> np.ndarray:
        return np.log(probabilities)

    def to_probabilities(self, margin: np.ndarray) -> np.ndarray:
        return softmax(margin, axis=1)

    def reduce_margins(self, margin: np.ndarray) -> np.ndarray:
        return np.diff(margin).reshape(-1)

    def reduce_probabilities(self, p: np.ndarray) -> np.ndarray:
        validation.validate_probabilities(p)
        return p[:, 1]

    def expand_intercept(self, intercept: np.ndarray) -> np.ndarray:
        return np.append(0, intercept)
