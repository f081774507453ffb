"""A booster's dataset, together with the arrays that it cannot hold."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeGuard

import numpy as np


class NativeDataset(Protocol):
    """What `xgboost.DMatrix` and `lightgbm.Dataset` have in common."""

    def get_label(self) -> Any: ...

    def get_weight(self) -> Any: ...


@dataclass(frozen=True, eq=False)
class LabelOnlyDataset:
    """Labels and weights without features."""

    label: np.ndarray
    weight: np.ndarray | None

    def get_label(self) -> np.ndarray:
        return self.label

    def get_weight(self) -> np.ndarray | None:
        return self.weight


class FeatureSource(NamedTuple):
    """A reference to the caller's features: the rows `indices` of `X`, or all of them. `missing` stands for NaN."""

    X: Any
    indices: np.ndarray | None = None
    missing: float = np.nan

    @property
    def row_count(self) -> int:
        return self.X.shape[0] if self.indices is None else len(self.indices)

    def take_rows(self, indices: np.ndarray) -> FeatureSource:
        return self._replace(indices=indices if self.indices is None else self.indices[indices])


@dataclass(frozen=True, eq=False)
class TrainingDataset[NativeT: NativeDataset]:
    """The n rows of a training or evaluation set. Instances compare by identity.

    Attributes:
        native: What the booster trains on or predicts.
        source: If `native` is a copy without labels and base margins, the dataset to read the labels and weights from.
        label: Labels of shape (n, K), if `native` can hold only one per row.
        base_margin: Base margins of shape (n, K), if `native` cannot hold them.
        target_values: A numeric target of shape (n,), whose bin indices are the labels.
        initial_model_margin: The (n, K) margins of the model to continue, if `native` will free its features.
        features: The features that `native` was made from, which row sampling traverses.
        is_partial: Whether `native` holds only some of the rows, to define the bins for row sampling.
        is_mutable: Whether a callback can reach `native` and set its labels or weights.
    """

    native: NativeT
    source: NativeDataset | None = None
    label: np.ndarray | None = None
    base_margin: np.ndarray | None = None
    target_values: np.ndarray | None = None
    initial_model_margin: np.ndarray | None = None
    features: FeatureSource | None = None
    is_partial: bool = False
    is_mutable: bool = True

    @property
    def row_count(self) -> int:
        return len(self.read_labels_and_weights()[0]) if self.features is None else self.features.row_count

    @property
    def label_source(self) -> NativeDataset:
        return self.native if self.source is None else self.source

    def read_labels_and_weights(self) -> tuple[np.ndarray, np.ndarray | None]:
        label, weight = read_labels_and_weights(self.label_source)
        return label if self.label is None else self.label, weight


def is_native_dataset(value: object) -> TypeGuard[NativeDataset]:
    return hasattr(type(value), "get_label")


def read_labels_and_weights(dataset: NativeDataset) -> tuple[np.ndarray, np.ndarray | None]:
    """Without weights, a DMatrix gives an empty array and a Dataset gives None. This returns None for both."""
    weight = dataset.get_weight()
    return dataset.get_label(), weight if weight is not None and len(weight) else None
