"""Several labels per row, each in [0, 1] and with independent log-odds."""

import numpy as np

from boostproper import validation
from boostproper.tasks.binary import Binary
from boostproper.tasks.softmax import MultiColumnTask


class MultiLabel(MultiColumnTask, Binary):
    """Class weights and priors have a column per label. Losses and temperatures use the `Binary` kernels."""

    is_multi_label = True

    def __init__(self, label_count: int) -> None:
        self.columns = label_count

    def convert_labels(self, label: np.ndarray) -> np.ndarray:
        if label.shape[1:] != (self.columns,):
            raise ValueError(f"expected {self.columns} labels per row, got shape {label.shape}")
        validation.raise_if_any(~((label >= 0) & (label <= 1)), label, "multi-label targets must lie in [0, 1]")
        return label

    def sum_class_weights(self, label: np.ndarray, weight: np.ndarray | None) -> tuple[np.ndarray, float]:
        w: np.ndarray = np.ones(len(label)) if weight is None else weight.astype(float)
        return np.array([np.einsum("n,nk->k", w, y) for y in (1 - label, label)]), bool((w < 0).any())

    def reweight_classes(self, label: np.ndarray, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return super().reweight_classes(label, factors.astype(np.float32))

    def to_margins(self, probabilities: np.ndarray) -> np.ndarray:
        return np.log(probabilities[1] / probabilities[0])
