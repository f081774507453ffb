"""The interface that every type of target implements."""

from abc import ABC, abstractmethod

import numpy as np


class Task(ABC):
    """Describes a target. `columns` is the number of margins per row, and `classes` is 2 for a multi-label target."""

    columns: int
    classes: int
    link: str  # "logistic" or "softmax"
    is_multi_label = False

    @property
    def outcomes(self) -> str:
        return f"{self.columns} labels per row" if self.is_multi_label else f"{self.classes} classes"

    @abstractmethod
    def convert_labels(self, label: np.ndarray) -> np.ndarray:
        """Return `label` in the shape that the kernels take. `class_weights` checks its values."""

    @abstractmethod
    def sum_class_weights(self, label: np.ndarray, weight: np.ndarray | None) -> tuple[np.ndarray, float]:
        """Return each class's total weight, and whether a label or a weight is out of range."""

    @abstractmethod
    def reweight_classes(self, label: np.ndarray, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the labels and the row weight factors that multiply each class's weight by `factors`."""

    @abstractmethod
    def to_margins(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the margins that predict `probabilities`, which need not be normalized."""

    @abstractmethod
    def to_probabilities(self, margin: np.ndarray) -> np.ndarray: ...

    def reduce_margins(self, margin: np.ndarray) -> np.ndarray:
        """Convert margins or intercepts to the kernels' form, in which two softmax columns become one log-odds."""
        return margin

    def reduce_probabilities(self, p: np.ndarray) -> np.ndarray:
        return p

    def expand_intercept(self, intercept: np.ndarray) -> np.ndarray:
        """Invert `reduce_margins` for an intercept."""
        return intercept
