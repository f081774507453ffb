"""Matches a table's columns and categories to those that a model was trained on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from boostproper.device_arrays import is_device_array
from boostproper.validation import convert_to_pandas


def get_column_names(X: Any) -> list[str] | None:
    """Return the column names of a table as strings, or None for an array."""
    if not hasattr(type(X), "columns"):
        return None
    return [str(name) for name in (X.column_names if hasattr(type(X), "column_names") else X.columns)]


def select_columns(X: Any, names: Sequence[str] | None, argument: str = "X") -> Any:
    """Return the columns `names` of `X`, in that order. If either has no names, return `X` unchanged."""
    actual = get_column_names(X)
    if names is None or actual is None or actual == names:
        return X
    if set(actual) != set(names) and (_are_default_names(actual) or _are_default_names(names)):
        return X  # The default names of a DataFrame made from an array.
    actual, expected = (
        [name.replace(" ", "_") for name in column_names] for column_names in (actual, names)
    )  # As LightGBM does.
    if actual == expected:
        return X
    indices = {name: index for index, name in enumerate(actual)}
    if missing := [name for name, key in zip(names, expected, strict=True) if key not in indices]:
        raise ValueError(
            f"{argument} lacks the column {missing[0]!r}, which the model was trained on: it has {actual!s:.200}. "
            "Rename its columns, or pass an array to match them by position"
        )
    if len(indices) < len(actual):
        raise ValueError(f"{argument} has duplicate column names, so its columns cannot be matched: {actual!s:.200}")
    return convert_to_pandas(X).iloc[:, [indices[name] for name in expected]]


def append_column(X: Any, name: str, values: np.ndarray) -> Any:
    """Return a copy of `X` with `values` as its last column. In a table without default names, it is called `name`."""
    if sparse.issparse(X):
        return sparse.hstack([X, sparse.csr_matrix(values[:, None])], "csr")
    if (names := get_column_names(X)) is None:
        X = X if is_device_array(X) else np.asarray(X)
        if X.ndim != 2:
            raise ValueError(f"X must have two dimensions, got shape {X.shape}")
        return np.column_stack([X, np.asarray(values, like=X)])
    X = convert_to_pandas(X).copy(deep=False)
    X.insert(len(names), len(names) if _are_default_names(names) else name, values)
    return X


def _are_default_names(names: Sequence[str]) -> bool:
    return names == [*map(str, range(len(names)))]


def check_category_types(X: Any, categories: Sequence[Sequence[Any]] | None) -> None:
    """Raise if a column has string categories where `categories` has numbers, or the reverse.

    LightGBM would read such a column as entirely missing.
    """
    for (name, actual), expected in zip(get_categories(X), categories or (), strict=False):
        if len(actual) and len(expected) and all(isinstance(x, str) != isinstance(actual[0], str) for x in expected):
            raise ValueError(
                f"the column {name!r} has categories such as {actual.tolist()[0]!r}, but the model was trained on "
                f"categories such as {expected[0]!r}: convert the column to that type"
            )


def get_categories(X: Any) -> list[tuple[Any, Any]]:
    """Return the name and the categories of each categorical column of a pandas DataFrame."""
    dtypes = X.dtypes.items() if hasattr(X, "iloc") and np.ndim(X) == 2 else ()
    return [(name, dtype.categories) for name, dtype in dtypes if hasattr(dtype, "categories")]


def recode_categories(X: Any, reference: Any) -> Any:
    """Return the table `X` with the category codes of `reference`, which has the same columns."""
    X = convert_to_pandas(X)
    reference = convert_to_pandas(reference)
    for (name, actual), (_, expected) in zip(get_categories(X), get_categories(reference), strict=False):
        if not actual.equals(expected):
            X = X.copy(deep=False)
            X[name] = X[name].cat.set_categories(expected.append(actual.difference(expected, sort=False)))
    return X
