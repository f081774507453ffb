"""Splits the rows for a comparison. The validation split and the resampling also respect groups and time order."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import GroupShuffleSplit, StratifiedGroupKFold, StratifiedKFold, check_cv

from boostproper.data.splitting import (
    DEFAULT_VALIDATION_FRACTION,
    get_splits,
    is_time_ordered,
    make_holdout_split,
    move_copies,
    to_splitter_labels,
    validate_splits,
)

TIME_BLOCK_COUNT = 40
MAX_SPLITS = 1000


class Fold(NamedTuple):
    """Row indices. `valid` is used for early stopping and calibration, and only `test` is scored."""

    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray


def make_folds(
    X: Any,
    y: np.ndarray,
    groups: np.ndarray | None,
    cv: Any,
    repeats: int,
    seed: int,
    copy_sources: np.ndarray | None = None,
    are_splits_fixed: bool = False,
) -> tuple[list[Fold], bool]:
    """Return the folds, and whether every fold's test rows come after its training rows.

    A duplicate row joins the split of its row in `copy_sources`, unless the splits are fixed or time-ordered.
    """
    if repeats < 1 or (repeats > 1 and not isinstance(cv, Integral)):
        raise ValueError(f"repeats must be at least 1, and exactly 1 unless cv is an integer, got {repeats!r}")
    if isinstance(cv, Integral):
        splitter_class = StratifiedKFold if groups is None else StratifiedGroupKFold
        if int(cv) * repeats > MAX_SPLITS:
            raise ValueError(f"cv may give at most {MAX_SPLITS} splits, got cv={cv} and repeats={repeats}")
        splitters = [splitter_class(cv, shuffle=True, random_state=seed + repeat) for repeat in range(repeats)]
    else:
        splitters = [check_cv(cv)]
    strata = to_splitter_labels(y)
    splits = validate_splits(
        [split for splitter in splitters for split in get_splits(splitter, X, strata, groups, MAX_SPLITS)], len(y)
    )
    is_in_time_order = is_time_ordered(splits)
    if not (is_in_time_order or are_splits_fixed):
        splits = [move_copies(split, copy_sources) for split in splits]

    def split_validation_rows(train: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
        if is_in_time_order:
            train_size = int(len(train) * (1 - DEFAULT_VALIDATION_FRACTION))
            order = np.argsort(train)
            return order[:train_size], order[train_size:]
        if groups is not None and np.ptp(groups[train]) > 0:
            return next(
                GroupShuffleSplit(1, test_size=DEFAULT_VALIDATION_FRACTION, random_state=seed).split(
                    train, None, groups[train]
                )
            )
        copies = None if copy_sources is None else np.unique(copy_sources[train], return_inverse=True)[1]
        return make_holdout_split(strata[train], DEFAULT_VALIDATION_FRACTION, seed, copies)

    folds = []
    for index, (train, test) in enumerate(splits):
        train_indices, valid_indices = split_validation_rows(train, seed + index)
        folds.append(Fold(train[train_indices], train[valid_indices], test))
    return folds, is_in_time_order


def argsort_by_repetition(row_indices: np.ndarray) -> np.ndarray:
    """Return the permutation that sorts by repetition and then by row, so that k-fold forecasts align with `y`."""
    order = np.argsort(row_indices, kind="stable")
    repetition = np.arange(len(row_indices)) - np.searchsorted(row_indices[order], row_indices[order])
    return order[np.argsort(repetition, kind="stable")]


def get_resampling_clusters(
    row_indices: np.ndarray, groups: np.ndarray | None, is_in_time_order: bool, copy_sources: np.ndarray | None
) -> tuple[np.ndarray, str]:
    """Return the cluster of each row for the significance test, and a description of the clusters."""
    if groups is not None:
        return groups[row_indices], "groups"
    if is_in_time_order:
        time_rank = np.unique(row_indices, return_inverse=True)[1]
        return time_rank * TIME_BLOCK_COUNT // (time_rank.max() + 1), "blocks of time"
    if copy_sources is None:
        return row_indices, "rows"
    return copy_sources[row_indices], "rows with their copies"
