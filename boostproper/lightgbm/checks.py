"""Checks on the caller's Datasets, which must run before LightGBM constructs them and frees their raw data."""

from functools import partial

import lightgbm as lgb
import numpy as np

from boostproper import validation
from boostproper.data.columns import check_category_types, get_categories, get_column_names, select_columns
from boostproper.data.dataset import TrainingDataset
from boostproper.data.provenance import QUERIED_ROW_COUNT, RowSample, contains_training_rows
from boostproper.lightgbm.config import LightGBMConfig, is_distributed
from boostproper.tasks.targets import Targets
from boostproper.training.folds import TrainingData


def check_dataset_types(*datasets: object) -> None:
    if invalid := [dataset for dataset in datasets if not isinstance(dataset, lgb.Dataset)]:
        raise TypeError(f"expected a lightgbm.Dataset, got {type(invalid[0]).__name__}")


def check_training_data(config: LightGBMConfig, data: TrainingData[lgb.Dataset]) -> None:
    if is_distributed(config.params):
        raise ValueError("each of several machines would start at its own base rate: use boostproper.dask")
    for dataset in data.booster_datasets:
        _check_targets(config, dataset)
    _check_columns(config, *(dataset.native.data for dataset in data.booster_datasets))


def sample_dataset(dataset: lgb.Dataset, max_rows: int) -> RowSample | None:
    """Return None for a subset, and once LightGBM has freed the raw data."""
    return RowSample.from_rows(dataset.data, dataset.label, max_rows) if dataset.used_indices is None else None


def has_seen_rows(dataset: lgb.Dataset, train_sample: RowSample | None, earlier_checksums: list[str]) -> bool:
    if (sample := sample_dataset(dataset, QUERIED_ROW_COUNT)) is None:
        return False
    has_copies = train_sample is not None and train_sample.has_copies_in(sample)
    return has_copies or contains_training_rows(earlier_checksums, partial(sample_dataset, dataset))


def _check_targets(config: LightGBMConfig, dataset: TrainingDataset[lgb.Dataset]) -> None:
    """Constructing a Dataset silently turns NaN labels, weights and initial scores into zeros."""
    native = dataset.native
    shape = getattr(native.data, "shape", None)
    if native.label is not None:
        label = native.label if dataset.label is None else dataset.label
        targets = Targets(label, native.weight, config.task)  # type: ignore[arg-type]
        if targets.label.ndim == 2 and dataset.label is None:
            raise ValueError("a LightGBM Dataset cannot carry rows of probabilities as labels")
        if shape and shape[0] != len(targets.label):
            raise ValueError(f"lengths differ: {len(targets.label)} labels, {shape[0]} rows")
    elif shape:
        raise ValueError("labels are missing")
    if native.init_score is not None:
        validation.validate_margins(np.asarray(native.init_score))


def _check_columns(config: LightGBMConfig, X_train: object, *validation_features: object) -> None:
    """LightGBM would read the validation sets, and the rows for the model to continue, by position."""
    names = get_column_names(X_train)
    if config.initial_model and names and get_column_names(config.initial_model.select_features(X_train)) != names:
        raise ValueError(f"train_set must have the columns of init_model, in their order: got {names!s:.200}")
    for X in validation_features:
        if select_columns(X, names, "a validation set") is not X:
            raise ValueError(
                f"a validation set must have the columns of train_set, in their order: expected {names!s:.200}, "
                f"got {get_column_names(X)!s:.200}"
            )
        check_category_types(X, [categories.tolist() for _, categories in get_categories(X_train)])
