"""Assigns each column of a table its role: target, weight, trials, group, time or feature."""

import re
from argparse import Namespace
from typing import NamedTuple

import numpy as np
import pandas as pd

from boostproper.cli.cells import MAX_LOW_CARDINALITY, raise_cell_error
from boostproper.cli.parsing import ColumnParser
from boostproper.tasks.label_encoder import get_declared_order

MAX_CLASSES = 100
MAX_NUMERIC_CLASSES = 50
_MAX_FEATURE_VALUE = float(np.finfo(np.float32).max)
_MIN_ID_FRACTION = 0.95  # The fraction of values that must be distinct or sorted, since real IDs have exceptions.
_ID_NAME_PATTERN = re.compile(r"(?i:(^|[\W_])(id|index|key|no|nr|row)\W*$|^unnamed)|[a-z]I[Dd]$")


class SelectedColumns(NamedTuple):
    X: pd.DataFrame
    y: pd.Series
    pos_label: str | int | None
    weight: pd.Series | None
    groups: pd.Series | None
    times: pd.Series | None
    notes: list[str]


def select_columns(table: pd.DataFrame, separator: str, options: Namespace, fold_count: int) -> SelectedColumns:
    notes = ["Left out a column without a name."] if "" in table.columns else []
    table = table.loc[:, table.columns != ""]  # Usually row numbers, which leak the labels of a sorted file.
    role_columns = [options.target, options.weight, options.trials, options.group, options.time]
    target, weight, trials, group, time = role_columns = [
        name and _resolve_column_name(table, name) for name in role_columns
    ]
    dropped_columns, categories, forced_features = (
        [
            _resolve_column_name(table, name)
            for text in texts
            for name in ([text] if text in table.columns else text.split(","))
        ]
        for texts in (options.drop, options.categories, options.keep)
    )
    if target in (*role_columns[1:], *dropped_columns):
        raise ValueError(f"the target {target!r} cannot also be the weight, trials, group or time, or be dropped")
    if weight and weight == trials:
        raise ValueError(f"the trials {trials!r} already weight the rows: omit --weight")
    table = table.drop(columns=[name for name in dropped_columns if name not in role_columns])
    if table.columns.has_duplicates:
        raise ValueError(f"two columns are named {table.columns[table.columns.duplicated()][0]!r}")
    if table.empty:
        raise ValueError("the file has no rows of data")

    numeric_candidates = table.drop(columns=[name for name in {*categories, group, time} if name in table.columns])
    parser = ColumnParser(numeric_candidates, separator, options.decimal, options.dates, options.latest_year)
    features = {}
    for name in (
        name for name in table.columns if name not in role_columns or (name in forced_features and name != target)
    ):
        column = (
            parser.parse_categories(table[name], is_exact=True)
            if name in categories
            else _parse_feature(table[name], parser)
        )
        if name not in categories + forced_features and _is_identifier_column(column, table[target]):
            notes.append(f"Left out {name}, which looks like row numbers or IDs. Use --keep to include it.")
        else:
            features[name] = column
    if not features:
        raise ValueError(" ".join([f"there is no feature column besides the target {target!r}.", *notes]))
    weights = _parse_nonnegative(table[weight], parser, "weight") if weight else None
    if trials:
        y, counts = _parse_success_rates(table[target], table[trials], parser)
        weights = counts if weights is None else weights * counts
    else:
        y = _parse_labels(table[target], target in categories, parser, fold_count)
    classes: list[str | int] = [0, 1] if y.dtype.kind == "f" else sorted(y.drop_duplicates().tolist())
    pos_label = None if options.positive is None else _resolve_choice(options.positive, classes, "class")
    group_ids = parser.parse_categories(table[group], True, group not in categories) if group else None
    groups = _require_complete(table[group], group_ids, "a group") if group else None
    times = (
        _require_complete(table[time], parser.parse_times(table[time]), "a date or a number as its time")
        if time
        else None
    )
    y = _apply_class_order(y, table[target], classes, options.order)
    return SelectedColumns(
        pd.DataFrame(features, copy=False), y, pos_label, weights, groups, times, notes + parser.notes
    )


def _resolve_choice[T](text: str, choices: list[T], description: str) -> T:
    """Return the choice that equals `text`, or else the only one that matches it ignoring case and outer spaces."""
    exact_matches = [choice for choice in choices if str(choice) == text]
    matches = exact_matches[:1] or [
        choice for choice in choices if str(choice).strip().casefold() == text.strip().casefold()
    ]
    if len(matches) != 1:
        raise ValueError(f"no {description} {text!r} among {choices!s:.200}")
    return matches[0]


def _resolve_column_name(table: pd.DataFrame, name: str) -> str:
    return _resolve_choice(name, table.columns.tolist(), "column")


def _require_complete(column: pd.Series, values: pd.Series | None, description: str) -> pd.Series:
    if values is None or values.isna().any():
        raise_cell_error(
            column, column.notna() if values is None else values.isna(), f"but every row needs {description}"
        )
    return values


def _parse_feature(column: pd.Series, parser: ColumnParser) -> pd.Series:
    values = column if isinstance(column.dtype, pd.CategoricalDtype) else parser.parse_values(column)
    if values is None:
        return parser.parse_categories(column)
    if values.dtype.kind == "f" and np.any(abs(values.to_numpy()) > _MAX_FEATURE_VALUE):
        raise_cell_error(
            column,
            values.abs() > _MAX_FEATURE_VALUE,
            "which is too large to train on: leave the cell empty if it is missing",
        )
    return values


def _is_identifier_column(column: pd.Series, labels: pd.Series) -> bool:
    """An identifier has no predictive value for new rows, and leaks the labels if the file is sorted by them."""
    if len(column) <= MAX_LOW_CARDINALITY or column.dtype.kind in "mM":
        return False
    if column.dtype.kind != "f":
        return column.nunique() > 0.9 * len(column)
    for row_count in (5000, len(column)):  # Checking the first rows avoids a full scan of most columns.
        values = column.head(row_count).dropna()
        if (
            np.any(values % 1)
            or len(values) <= MAX_LOW_CARDINALITY
            or values.nunique() < _MIN_ID_FRACTION * len(values)
        ):
            return False
    steps = np.sign(np.diff(values))
    is_sorted = (labels != labels.shift()).sum() <= 2 * labels.nunique()
    follows_labels = is_sorted and abs(steps.mean()) > 2 * _MIN_ID_FRACTION - 1
    is_dense = np.ptp(np.quantile(values, [0.05, 0.95])) < 1.8 * len(column)
    return bool(is_dense or follows_labels or _ID_NAME_PATTERN.search(str(column.name)))


def _parse_labels(column: pd.Series, is_category: bool, parser: ColumnParser, fold_count: int) -> pd.Series:
    y = column if column.dtype.kind in "biuf" else None
    if y is None and not is_category and column.dtype.kind == "O":
        y = parser.parse_numbers(column)
    is_numeric = y is not None
    if not is_numeric:
        y = parser.parse_categories(column, is_category, not is_category).astype(object)
    y = _require_complete(
        column, y, "a class label" + ": if that is one, name the column in --categories" * (not is_numeric)
    )
    counts = y.value_counts()
    if is_numeric:
        if (is_fraction := y.astype(float).round() != y).any():
            if y.between(0, 1).all() and not is_category:
                return y.astype(float)
            raise_cell_error(
                column, is_fraction, "so the target looks continuous: it must hold class labels or probabilities"
            )
        y = y.astype(int)
        counts = y.value_counts()
    if len(counts) > (MAX_NUMERIC_CLASSES if is_numeric and not is_category else MAX_CLASSES):
        raise ValueError(f"the target {column.name!r} has {len(counts):,} values, so it looks continuous or like an ID")
    if len(counts) < 2:
        raise ValueError(f"the target {column.name!r} has a single class, {str(y.iloc[0])!r}")
    if counts.min() < fold_count:
        reason = f"a class of {counts.min()} rows, too few for {fold_count} folds: is it a typo, or continuous?"
        raise_cell_error(column, y == counts.idxmin(), reason)
    return y


def _apply_class_order(
    y: pd.Series, column: pd.Series, classes: list[str | int], order_arguments: list[str]
) -> pd.Series:
    texts = [name for text in order_arguments for name in ([text] if len(order_arguments) > 1 else text.split(","))]
    texts = texts or [str(label) for label in get_declared_order(column) if (column == label).any()]
    if texts and y.dtype.kind == "f":
        raise ValueError(f"the target {column.name!r} holds probabilities, so --order does not apply")
    if (order := [_resolve_choice(text, classes, "class") for text in texts]) and sorted(order) != classes:
        raise ValueError(f"the order {order} must name each of the classes {classes} once")
    return y.astype(pd.CategoricalDtype(order, ordered=True)) if order else y


def _parse_success_rates(successes: pd.Series, trials: pd.Series, parser: ColumnParser) -> tuple[pd.Series, pd.Series]:
    """Return each row's success rate and its number of trials."""
    success_counts, counts = (_parse_nonnegative(column, parser, "count") for column in (successes, trials))
    if (success_counts > counts).any():
        raise_cell_error(successes, success_counts > counts, f"which is more than its trials in {trials.name!r}")
    if not counts.any():
        raise ValueError(f"the trials {trials.name!r} are all zero")
    return (success_counts / counts).fillna(0).rename(successes.name), counts


def _parse_nonnegative(column: pd.Series, parser: ColumnParser, description: str) -> pd.Series:
    values = _parse_feature(column, parser)
    return _require_complete(
        column, values.where(values >= 0) if values.dtype.kind == "f" else None, f"a {description} of 0 or more"
    )
