"""The datasets of a training run, with their validated labels and weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boostproper.data.dataset import NativeDataset, TrainingDataset
from boostproper.tasks.targets import Targets
from boostproper.training.config import TrainingConfig


class EvaluationSet[NativeT: NativeDataset](NamedTuple):
    name: str
    dataset: TrainingDataset[NativeT]
    is_seen: bool = False  # Whether it holds training rows, and so must neither stop nor calibrate.


class NotHeldOutError(ValueError):
    def __str__(self) -> str:
        return (
            "calibrate=True needs held-out rows as the last evaluation set, but that set is missing or contains "
            "rows that the model is trained on: remove those rows from it"
        )


class DatasetState:
    """A dataset's targets and base margins, as they were when this object was created."""

    def __init__(self, config: TrainingConfig, dataset: TrainingDataset) -> None:
        self.dataset = dataset
        self._raw_arrays = dataset.read_labels_and_weights()
        self.targets = config.backend.create_targets(*self._raw_arrays, config.task)
        base_margin = dataset.base_margin
        if base_margin is None and dataset.source is None:
            base_margin = config.read_base_margin(dataset.native)
        self.base_margin = None if base_margin is None else self.targets.validate_predictions(base_margin)

    @property
    def is_stale(self) -> bool:
        """Whether a callback has set other labels or weights since."""
        if not self.dataset.is_mutable:
            return False
        (old_label, old_weight), (label, weight) = self._raw_arrays, self.dataset.read_labels_and_weights()
        return not (_are_equal(old_label, label) and _are_equal(old_weight, weight))


def load_datasets(config: TrainingConfig, datasets: Sequence[TrainingDataset]) -> dict[TrainingDataset, DatasetState]:
    return {dataset: DatasetState(config, dataset) for dataset in dict.fromkeys(datasets)}


def weight_training_targets(config: TrainingConfig, state: DatasetState) -> Targets:
    """Apply `scale_pos_weight` and its like, which act on training but not on metrics."""
    return state.targets.reweight_classes(config.get_class_factors(state.targets))


def find_calibration_set(
    config: TrainingConfig,
    states: dict[TrainingDataset, DatasetState],
    train: TrainingDataset,
    evals: Sequence[EvaluationSet],
) -> TrainingDataset | None:
    """Return the last of `evals` that differs from the training set, or None unless `config.calibrate` is set."""
    if not config.calibrate:
        return None
    for _, dataset, is_seen in reversed(evals):
        if not (is_seen or dataset is train or _has_same_rows(config, states[train], states[dataset])):
            return dataset
    raise NotHeldOutError


def _has_same_rows(config: TrainingConfig, train: DatasetState, other: DatasetState) -> bool:
    """Ignore the order and the weights of the rows."""
    labels = train.targets.label, other.targets.label
    if train.dataset.is_partial:  # Its estimator has already compared the rows.
        return False
    if len(labels[0]) != len(labels[1]) or not np.isclose(labels[0].sum(dtype=float), labels[1].sum(dtype=float)):
        return False
    fingerprints = config.backend.compute_row_fingerprints(config.params, train.dataset.native, other.dataset.native)
    train_keys, other_keys = (
        np.sort(_get_first_column(fingerprint) + np.pi * _get_first_column(label))
        for fingerprint, label in zip(fingerprints, labels, strict=True)
    )
    has_split = bool(np.ptp(_get_first_column(fingerprints[0])) > 1e-9)
    return has_split and np.allclose(train_keys, other_keys, rtol=0, atol=1e-9)


def _get_first_column(array: np.ndarray) -> np.ndarray:
    return array.reshape(len(array), -1)[:, 0].astype(float)


def _are_equal(old: np.ndarray | None, new: np.ndarray | None) -> bool:
    return old is new or (old is not None and new is not None and old.shape == new.shape and bool((old == new).all()))
