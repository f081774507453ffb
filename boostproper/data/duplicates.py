"""Distinguishes copied rows, which leak labels into validation data, from rows that are equal by chance.

Rows that are equal by chance disagree on their labels about as often as any others, or have features with few possible
values. Removing or grouping them would bias the validation loss. A cell is a set of rows with equal features.
"""

import math
from typing import Any

import numpy as np
from scipy.special import bdtrc

from boostproper.data.row_hashes import RowHashes, estimate_entropy

_MAX_DISAGREEMENT = 0.25  # The label disagreement among copies, relative to that among unrelated rows.
_MIN_COPIED_FRACTION = 0.25  # Counted outside the most frequent class, since oversampling copies those rows.
_MAX_CELL_FRACTION = 0.1  # A larger cell is a default value. Keeping it in one fold would empty other folds.
_MIN_COMBINATIONS_PER_ROW = 10  # With fewer possible feature combinations, repeats are expected.
_TOLERATED_OVERLAP = 0.005
_SIGNIFICANCE_LEVEL = 1e-4
_MIN_EXPECTED_UNSEEN_ROWS = 30
_MIN_UNSEEN_FRACTION = 0.1


def find_copy_sources(X: Any, y: np.ndarray) -> np.ndarray | None:
    """Return, for each row, the index of the first row that it copies or its own index. None if there are no copies."""
    hashes = RowHashes.from_rows(X, y)
    if hashes is None or np.mean(np.diff(np.sort(hashes.features)) == 0) < _TOLERATED_OVERLAP:
        return None
    _, first_indices, cell_indices, counts = np.unique(
        hashes.features, return_index=True, return_inverse=True, return_counts=True
    )
    cell_sizes = counts[cell_indices]
    is_repeated = (cell_sizes > 1) & (cell_sizes <= _MAX_CELL_FRACTION * len(cell_indices))
    sources = np.where(is_repeated, first_indices[cell_indices], np.arange(len(cell_indices)))
    if not _covers_minority(sources != np.arange(len(cell_indices)), hashes.labels, hashes.labels[first_indices]):
        return None
    agreement = (_count_occurrences(hashes.pairs, hashes.pairs)[is_repeated] - 1) / (cell_sizes[is_repeated] - 1)
    are_copies = _agree_beyond_chance(agreement, hashes.labels[is_repeated], hashes.labels)
    return sources if are_copies and _has_many_combinations(X, len(first_indices)) else None


def find_seen_rows(
    train: RowHashes, valid: RowHashes, X_valid: Any, sampled_fraction: float = 1.0
) -> np.ndarray | None:
    """Return a mask of the rows of `valid` that copy training rows, or None if chance explains the matches.

    `train` holds `sampled_fraction` of the training rows.
    """
    cell_sizes = _count_occurrences(valid.features, train.features)
    if not cell_sizes.any() or not np.ptp(train.features):
        return None
    pair_counts = _count_occurrences(valid.pairs, train.pairs)
    repeat_rate = _estimate_repeat_rate(train, valid.labels)
    if pair_counts.all() and (
        (1 - repeat_rate) * len(pair_counts) > _MIN_EXPECTED_UNSEEN_ROWS
        or np.array_equal(np.sort(valid.pairs), np.sort(train.pairs))
    ):
        return cell_sizes > 0
    is_matched = (cell_sizes > 0) & (cell_sizes <= max(_MAX_CELL_FRACTION * len(train.features), 1))
    agreement = pair_counts[is_matched] / cell_sizes[is_matched]
    if not _agree_beyond_chance(agreement, valid.labels[is_matched], train.labels):
        return None
    chance_rate = min(2 * repeat_rate + _TOLERATED_OVERLAP * sampled_fraction, 1)
    if bdtrc(np.count_nonzero(pair_counts) - 1, len(pair_counts), chance_rate) < _SIGNIFICANCE_LEVEL:
        return is_matched
    # Oversampling before the split gives no more matches than the training rows have among themselves.
    # So the two sets together must have as many copies as `find_copy_sources` requires.
    features, labels = map(np.concatenate, zip(train, valid, strict=True))
    is_copy = np.ones(len(features), bool)
    is_copy[np.unique(features, return_index=True)[1]] = False
    distinct_rows_labels = labels[~is_copy]
    is_oversampled = (
        _covers_minority(is_matched, valid.labels, distinct_rows_labels)
        and _covers_minority(is_copy, labels, distinct_rows_labels)
        and _has_many_combinations(X_valid, len(distinct_rows_labels))
    )
    return is_matched if is_oversampled else None


def is_representative(is_retained: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether enough rows are retained, with no class significantly rarer than among all rows."""
    retained_fraction = is_retained.mean()
    classes = np.unique(labels, return_inverse=True)[1]
    expected_counts = retained_fraction * np.bincount(classes)
    actual_counts = np.bincount(classes, is_retained)
    return bool(
        retained_fraction >= _MIN_UNSEEN_FRACTION
        and np.all(actual_counts > expected_counts - 3 * np.sqrt(expected_counts))
    )


def _count_occurrences(values: np.ndarray, population: np.ndarray) -> np.ndarray:
    """Return how often each of `values` occurs in `population`."""
    population = np.sort(population)
    order = np.argsort(values)  # Sorted queries keep the searches in the cache.
    counts = np.empty(len(values), int)
    queries = values[order]
    counts[order] = population.searchsorted(queries, "right") - population.searchsorted(queries)
    return counts


def _estimate_repeat_rate(train: RowHashes, labels: np.ndarray) -> float:
    """Return the Good-Turing estimate of the probability that a new row with one of `labels` equals a training row."""
    repeated_labels = train.labels[_count_occurrences(train.pairs, train.pairs) > 1]
    return float(
        np.mean(_count_occurrences(labels, repeated_labels) / _count_occurrences(labels, train.labels).clip(1))
    )


def _agree_beyond_chance(agreement: np.ndarray, labels: np.ndarray, population: np.ndarray) -> bool:
    """`agreement` is, for each of `labels`, the fraction of the rows with equal features that have that label."""
    chance_disagreement = 1 - _count_occurrences(labels, population) / len(population)
    return bool(np.sum(1 - agreement) < _MAX_DISAGREEMENT * chance_disagreement.sum())


def _covers_minority(is_copy: np.ndarray, labels: np.ndarray, distinct_rows_labels: np.ndarray) -> bool:
    classes, counts = np.unique(distinct_rows_labels, return_counts=True)
    is_minority = labels != classes[counts.argmax()]
    return bool(np.sum(is_copy & is_minority) > _MIN_COPIED_FRACTION * is_minority.sum())


def _has_many_combinations(X: Any, distinct_row_count: int) -> bool:
    return estimate_entropy(X) > math.log(_MIN_COMBINATIONS_PER_ROW * distinct_row_count)
