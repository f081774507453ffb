"""Counts and encodes class labels that are distributed over partitions."""

from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
import pandas as pd
from distributed import Client

from boostproper import validation
from boostproper.estimators.classifier import ProperClassifierMixin
from boostproper.tasks.label_encoder import LabelEncoder, find_classes
from boostproper.training.model import Model


class ClassStatistics(NamedTuple):
    """The totals over all partitions, by class index."""

    label_encoder: LabelEncoder
    row_counts: np.ndarray
    total_weights: np.ndarray


def reject_validation_params(params: dict[str, Any]) -> None:
    for name in filter(params.get, ("calibrate", "cv", "validation_fraction")):
        raise ValueError(
            f"on Dask there is no {name}=, got {params[name]!r:.80}: "
            "hold out rows that fit on one machine, and call calibrate"
        )


def compute_class_statistics(
    estimator: ProperClassifierMixin,
    client: Client,
    y: Any,
    sample_weight: Any,
    metrics: Any,
    initial_model: Model | None,
) -> ClassStatistics:
    label_partitions = _get_partitions(y)
    weight_partitions = [None] * len(label_partitions) if sample_weight is None else _get_partitions(sample_weight)
    if len(weight_partitions) != len(label_partitions):
        raise ValueError(f"y has {len(label_partitions)} partitions, but sample_weight has {len(weight_partitions)}")
    tasks = [dask.delayed(_count_labels)(*pair) for pair in zip(label_partitions, weight_partitions, strict=True)]
    partition_counts = client.compute(tasks, sync=True)
    labels, row_counts, weights = (np.concatenate(column) for column in zip(*partition_counts, strict=True))
    # The categories of a lazy dtype may be unknown until a partition is computed.
    typed_labels = client.compute(y.head(0, compute=False), sync=True) if hasattr(y, "head") else labels
    label_encoder = estimator._fit_label_encoder(typed_labels, find_classes(labels), metrics, initial_model)
    class_indices = label_encoder.encode(labels)
    total_weights = np.bincount(class_indices, weights).astype(float)
    validation.validate_weights(total_weights, len(label_encoder.labels))
    return ClassStatistics(label_encoder, np.bincount(class_indices, row_counts), total_weights)


def encode_labels(y: Any, label_encoder: LabelEncoder) -> Any:
    """Return a lazy collection of class indices, with the partitions of `y`."""
    if isinstance(y, da.Array):
        return (y[:, 0] if y.ndim == 2 else y).map_blocks(label_encoder.encode, meta=np.empty(0, int))
    return y.map_partitions(lambda part: pd.Series(label_encoder.encode(part), part.index), meta=(None, int))


def _get_partitions(collection: Any) -> list[Any]:
    partitions = collection.to_delayed()
    return partitions.ravel().tolist() if isinstance(partitions, np.ndarray) else partitions


def _count_labels(y: Any, weight: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct labels of one partition, with their row counts and total weights."""
    codes, labels = pd.factorize(np.ravel(y), use_na_sentinel=False)
    if weight is not None and np.any(weight := np.ravel(weight)):
        validation.validate_weights(weight, len(codes))
    return labels, np.bincount(codes), np.bincount(codes, weight)
