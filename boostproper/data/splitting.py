"""Holdout and cross-validation splits.

scikit-learn is imported inside functions, since `train` imports this module and must run without it.
"""

from collections.abc import Iterable
from itertools import islice
from numbers import Integral
from typing import Any, NamedTuple, cast

import numpy as np

from boostproper.data.duplicates import find_copy_sources
from boostproper.data.split import DataSplit

DEFAULT_FOLD_COUNT = 5
DEFAULT_VALIDATION_FRACTION = 0.2
MAX_FOLDS = 100  # The models of all folds are in memory at once.
_SOFT_LABEL_STRATUM_COUNT = 10
_MIN_STRATUM_SIZE = 10


class SplitIndices(NamedTuple):
    """The row indices of one train/validation split."""

    train_indices: np.ndarray
    validation_indices: np.ndarray


def take_rows(rows: DataSplit, indices: np.ndarray) -> DataSplit:
    from sklearn.utils import _safe_indexing, indexable

    columns = indexable(np.asarray(rows.X) if isinstance(rows.X, list) else rows.X, *rows[1:])
    return DataSplit(*(None if column is None else _safe_indexing(column, indices) for column in columns))


def compute_strata(y: np.ndarray) -> np.ndarray:
    """Return each row's stratum: its class, its rarest label if multi-label, or a coarse bin of a soft label."""
    if y.dtype.kind != "f":
        return y
    if y.ndim == 1:
        return np.ceil(y * _SOFT_LABEL_STRATUM_COUNT).astype(int)
    return np.where(y.any(axis=1), 1 + (y / y.sum(axis=0).clip(1)).argmax(axis=1), 0)


def to_splitter_labels(y: np.ndarray) -> np.ndarray:
    """Return class indices unchanged, and soft labels as strata. Tiny strata are merged, to avoid a warning."""
    strata = compute_strata(y)
    counts = np.bincount(strata)
    return y if strata is y else np.where(counts[strata] < _MIN_STRATUM_SIZE, counts.argmax(), strata)


def encode_groups(groups: Any, row_count: int) -> np.ndarray:
    """Return an integer code for each row's group, assigned in order of first appearance."""
    values = np.ravel(groups).tolist()
    codes_by_value: dict[object, int] = {}
    if len(values) != row_count:
        raise ValueError(f"lengths differ: {row_count} labels, {len(values)} groups")
    codes = np.array([codes_by_value.setdefault(value, len(codes_by_value)) for value in values])
    missing_markers = ("nan", "None", "<NA>", "NaT")
    if missing_codes := [
        code for value, code in codes_by_value.items() if not isinstance(value, str) and str(value) in missing_markers
    ]:
        raise ValueError(f"the group is missing in row {np.argmax(codes == missing_codes[0])}")
    return codes


def make_holdout_split(
    strata: np.ndarray, fraction: float, random_state: Any, groups: np.ndarray | None = None
) -> SplitIndices:
    """Hold out a stratified `fraction` of the rows or groups.

    Unlike scikit-learn's splitters, this accepts a class with a single row, which goes to the training set.
    """
    if not 0 < fraction < 1:
        raise ValueError(f"validation_fraction must lie between 0 and 1, got {fraction!r}")
    unit_strata = strata if groups is None else _compute_group_strata(strata, groups)
    counts = np.bincount(unit_strata)
    validation_counts = np.minimum(np.round(fraction * counts), counts - 1)
    validation_counts[counts.argmax()] = max(validation_counts[counts.argmax()], 1)
    if counts.max() < 2:
        unit_name = "rows" if groups is None else "groups"
        raise ValueError(f"{len(unit_strata)} {unit_name} are too few to hold any out, for stopping or calibration")
    shuffled = _make_generator(random_state).permutation(len(unit_strata))
    order = shuffled[np.argsort(unit_strata[shuffled], kind="stable")]
    is_validation = np.zeros(len(unit_strata), bool)
    is_validation[order] = np.arange(len(unit_strata)) < np.repeat(counts.cumsum() - counts + validation_counts, counts)
    return _split_by_mask(is_validation if groups is None else is_validation[groups])


def make_cv_splits(cv: Any, rows: DataSplit, y: Any, groups: Any, random_state: Any) -> list[SplitIndices]:
    """`cv` is a fold count, None for the default count, a splitter or a list of splits. Only a splitter reads `y`."""
    from sklearn.model_selection import check_cv

    if cv is None or isinstance(cv, Integral):
        strata = compute_strata(rows.y) + 1
        strata = strata if rows.weight is None else np.where(rows.weight > 0, strata, 0)
        return _assign_stratified_folds(cast(int | None, cv), strata, get_groups(rows, groups), random_state)
    splitter = check_cv(limit_splits(cv, MAX_FOLDS))
    splits = validate_splits(get_splits(splitter, rows.X, y, groups, MAX_FOLDS), len(rows.y))
    if groups is None and hasattr(cv, "split") and not is_time_ordered(splits):
        sources = find_copy_sources(rows.X, rows.y)
        splits = [move_copies(split, sources) for split in splits]
    return [SplitIndices(*map(np.sort, split)) for split in splits]


def get_splits(splitter: Any, X: Any, y: Any, groups: Any, max_splits: int) -> list[Any]:
    """Return the splits of `splitter`. Their count is checked first, since `max_splits` of them can exhaust memory."""
    if hasattr(splitter, "get_n_splits") and (split_count := splitter.get_n_splits(X, y, groups)) > max_splits:
        raise ValueError(f"cv may give at most {max_splits} splits, got {split_count:,} from {splitter!r:.200}")
    return limit_splits(splitter.split(X, y, groups), max_splits)


def limit_splits(cv: Any, max_splits: int) -> Any:
    """Return an iterable `cv` as a list, and raise once it exceeds `max_splits`. Return any other `cv` unchanged."""
    if isinstance(cv, str) or not isinstance(cv, Iterable):
        return cv
    if len(splits := list(islice(cv, max_splits + 1))) > max_splits:
        raise ValueError(f"cv may give at most {max_splits} splits, and it gives more: use fewer folds")
    return splits


def get_groups(rows: DataSplit, groups: Any) -> np.ndarray | None:
    """Return the codes of `groups` or, if it is None, a group for each row and its copies. None without copies."""
    if groups is not None:
        return encode_groups(groups, len(rows.y))
    sources = find_copy_sources(rows.X, rows.y)
    return None if sources is None else np.unique(sources, return_inverse=True)[1]


def move_copies(split: SplitIndices, sources: np.ndarray | None) -> SplitIndices:
    """Put each row on the same side of `split` as its source row, unless that would leave a side empty."""
    if sources is None:
        return split
    moved = SplitIndices(*(np.flatnonzero(np.isin(sources, indices)) for indices in split))
    return moved if len(moved.train_indices) > 1 and len(moved.validation_indices) else split


def validate_splits(pairs: Any, row_count: int) -> list[SplitIndices]:
    """Return `pairs` of masks or indices as nonempty, disjoint indices into `row_count` rows."""
    all_indices = np.arange(row_count)
    try:
        splits = [
            SplitIndices(
                *(all_indices[selector] if len(selector) else all_indices[:0] for selector in map(np.asarray, pair))
            )
            for pair in pairs
        ]
    except IndexError as error:
        raise ValueError(f"cv must give positions among the {row_count} rows: {error}") from error
    if not splits or not all(
        len(train) > 1 and len(validation) and not np.isin(validation, train).any() for train, validation in splits
    ):
        raise ValueError("cv must give at least one split, each with training rows, test rows, and none in both")
    return splits


def is_time_ordered(splits: list[SplitIndices]) -> bool:
    """Return whether, in every split, all validation rows come after all training rows."""
    return all(train.max() < validation.min() for train, validation in splits)


def has_untrained_rows(splits: list[SplitIndices], row_count: int) -> bool:
    """Return whether the splits are time-ordered, or over 1% of the rows are in no training set."""
    is_trained_on = np.zeros(row_count, bool)
    for split in splits:
        is_trained_on[split.train_indices] = True
    return bool(is_trained_on.mean() < 0.99) or is_time_ordered(splits)


def _assign_stratified_folds(
    fold_count: int | None, strata: np.ndarray, groups: np.ndarray | None, random_state: Any
) -> list[SplitIndices]:
    """Assign rows, or groups in decreasing size, to folds round-robin within each stratum. Strata may be tiny."""
    unit_strata, unit_sizes = (
        (strata, 0 * strata) if groups is None else (_compute_group_strata(strata, groups), np.bincount(groups))
    )
    fold_count = max(min(DEFAULT_FOLD_COUNT, len(unit_strata)), 2) if fold_count is None else fold_count
    if not 2 <= fold_count <= MAX_FOLDS:
        raise ValueError(f"cv must be from 2 to {MAX_FOLDS} folds, got {fold_count!r}")
    if len(unit_strata) < fold_count:
        raise ValueError(
            f"{fold_count} folds need as many {'rows' if groups is None else 'groups'}, got {len(unit_strata)}"
        )
    order = _make_generator(random_state).permutation(len(unit_strata))
    order = order[np.lexsort((-unit_sizes[order], unit_strata[order]))]
    unit_folds = np.empty(len(unit_strata), int)
    unit_folds[order] = np.arange(len(unit_strata)) % fold_count
    return [
        _split_by_mask((unit_folds if groups is None else unit_folds[groups]) == index) for index in range(fold_count)
    ]


def _compute_group_strata(strata: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return, for each group, the rank of its rarest stratum. Rank 0 is the most frequent stratum."""
    rarity_ranks = np.argsort(np.argsort(-np.bincount(strata), kind="stable"))
    group_strata = np.zeros(groups.max() + 1, int)
    np.maximum.at(group_strata, groups, rarity_ranks[strata])
    return group_strata


def _split_by_mask(is_validation: np.ndarray) -> SplitIndices:
    return SplitIndices(np.flatnonzero(~is_validation), np.flatnonzero(is_validation))


def _make_generator(random_state: Any) -> np.random.Generator | np.random.RandomState:
    from sklearn.utils import check_random_state

    return random_state if isinstance(random_state, np.random.Generator) else check_random_state(random_state or 0)
