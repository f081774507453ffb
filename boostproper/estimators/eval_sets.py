"""Collects the evaluation sets of a fit, matches them to the training data, and finds training rows in them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from boostproper.data.columns import (
    check_category_types,
    get_categories,
    get_column_names,
    recode_categories,
    select_columns,
)
from boostproper.data.duplicates import find_seen_rows, is_representative
from boostproper.data.provenance import RowSample, contains_training_rows
from boostproper.data.row_hashes import RowHashes
from boostproper.data.split import DataSplit
from boostproper.data.splitting import take_rows
from boostproper.training.model import Model


def collect_eval_sets(
    pairs: Any,
    weights: Sequence[Any] | None,
    base_margins: Sequence[Any] | None,
    exposures: Sequence[Any] | None = None,
) -> list[DataSplit]:
    """`pairs` is one (X, y) tuple, a sequence of them, or None."""
    pairs = [pairs] if isinstance(pairs, tuple) and not isinstance(pairs[0], tuple) else list(pairs or [])
    columns = (expand_per_set(values, len(pairs)) for values in (weights, base_margins, exposures))
    return [
        DataSplit(X, y, weight, base_margin, exposure=exposure)
        for (X, y), weight, base_margin, exposure in zip(pairs, *columns, strict=True)
    ]


def expand_per_set(values: Sequence[Any] | dict[int, Any] | None, set_count: int) -> list[Any]:
    """Return one entry per evaluation set, from a sequence or from a dict whose keys are set indices."""
    if values is None or isinstance(values, dict):
        return [(values or {}).get(index) for index in range(set_count)]
    if len(values) != set_count:
        raise ValueError(
            f"there are {set_count} evaluation sets, but weights, base margins or exposures for {len(values)}: "
            "pass a list with one entry per set"
        )
    return list(values)


def match_features(eval_set: DataSplit, X_train: Any) -> DataSplit:
    X = select_columns(eval_set.X, get_column_names(X_train), "an evaluation set")
    check_category_types(X, [categories.tolist() for _, categories in get_categories(X_train)])
    return eval_set._replace(X=X)


def exclude_seen_rows(
    train: DataSplit, eval_sets: list[DataSplit], initial_model: Model | None
) -> tuple[list[DataSplit], list[int]]:
    """Return the evaluation sets without copies of training rows, and the indices of the sets that count as seen.

    A set counts as seen if its other rows are not representative of it, or if `initial_model` was trained on it.
    """
    has_separate_set = any(eval_set is not train for eval_set in eval_sets)
    train_hashes = RowHashes.from_rows(train.X, train.y) if has_separate_set else None
    filtered_sets = list(eval_sets)
    seen_set_indices = []
    for index, eval_set in enumerate(eval_sets):
        if eval_set is train:
            seen_set_indices.append(index)
            continue
        hashes = RowHashes.from_rows(recode_categories(eval_set.X, train.X), eval_set.y)
        if train_hashes and hashes and (is_seen := find_seen_rows(train_hashes, hashes, eval_set.X)) is not None:
            if not is_representative(~is_seen, hashes.labels):
                seen_set_indices.append(index)
                continue
            filtered_sets[index] = take_rows(eval_set, np.flatnonzero(~is_seen))
        if was_trained_on(initial_model, filtered_sets[index]):
            seen_set_indices.append(index)
    return filtered_sets, seen_set_indices


def was_trained_on(model: Model | None, rows: DataSplit) -> bool:
    return model is not None and contains_training_rows(model.checksums, partial(RowSample.from_rows, rows.X, rows.y))
