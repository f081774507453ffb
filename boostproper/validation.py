"""Conversion and validation of user input."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from boostproper.device_arrays import to_host

ROW_SUM_TOLERANCE = 1e-4
MAX_CLASSES = 1000
_OUT_OF_FOLD_HINT = (
    ". oof_proba_ is NaN in the rows that no fold held out, such as the first under TimeSeriesSplit: "
    "with rows = ~numpy.isnan(model.oof_proba_[:, 0]), pass y[rows] and model.oof_proba_[rows]"
)


def to_numeric_array(values: ArrayLike, name: str, dtype: DTypeLike = np.float64) -> np.ndarray:
    """Convert `values` to an array of at most two dimensions. Shape (n, 1) becomes (n,)."""
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype == dtype:
        return values
    try:
        with np.errstate(over="ignore"):
            array = np.asarray(to_host(values), dtype=dtype)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers: {error}") from error
    if array.ndim > 2:
        raise ValueError(f"{name} must have one or two dimensions, got shape {array.shape}")
    return array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array


def convert_to_pandas(X: Any) -> Any:
    """Convert a Polars or Arrow table to pandas. Their categoricals abort LightGBM and can fail in XGBoost."""
    return X.to_pandas() if hasattr(type(X), "to_pandas") else X


def raise_if_any(is_invalid: ArrayLike, values: np.ndarray, requirement: str, hint: str = "") -> None:
    """Raise ValueError with `requirement` and the first element of `values` for which `is_invalid` is true."""
    if np.any(is_invalid):
        first_index = tuple(np.argwhere(is_invalid)[0])
        value = "NaN" if np.isnan(values[first_index]) else f"{values[first_index]:.9g}"
        raise ValueError(f"{requirement}, got {value}{f' in row {first_index[0]}' if first_index else ''}{hint}")


def check_consistent_length(**arrays: np.ndarray | None) -> None:
    lengths = {name: len(array) for name, array in arrays.items() if array is not None and array.ndim}
    if len(set(lengths.values())) > 1:
        raise ValueError("lengths differ: " + ", ".join(f"{n} {name}" for name, n in lengths.items()))


def check_consistent_index(**arrays: Any) -> None:
    """Raise ValueError if the pandas indexes of equally long `arrays` differ, since rows are matched by position.

    A default index (0 to n - 1) is compatible with any other index except a permutation of itself.
    """
    indexes = [
        (name, values.index) for name, values in arrays.items() if hasattr(getattr(values, "index", None), "equals")
    ]
    for (name, index), (other_name, other) in itertools.combinations(indexes, 2):
        if len(index) != len(other) or index.equals(other):
            continue
        is_range = any(np.array_equal(values, np.arange(len(values))) for values in (index, other))
        if not is_range or (index.isin(other).all() and other.isin(index).all()):
            raise ValueError(
                f"the pandas indexes of the {name} and the {other_name} differ: align them with .loc, "
                "or pass .to_numpy() if the rows are in the same order"
            )


def validate_probabilities(values: ArrayLike, name: str = "probabilities", hint: str | None = None) -> np.ndarray:
    p = to_numeric_array(values, name)
    if p.size and not (p.min() >= 0 and p.max() <= 1):
        if hint is None:
            hint = _OUT_OF_FOLD_HINT if p.ndim and np.isnan(p).any() else ""
        raise_if_any(~((p >= 0) & (p <= 1)), p, f"{name} must lie in [0, 1]", hint)
    if p.ndim == 2:
        sums = np.einsum("nk->n", p)
        raise_if_any(abs(sums - 1) > ROW_SUM_TOLERANCE, sums, f"each row of {name} must sum to 1")
    return p


def validate_margins(values: ArrayLike) -> np.ndarray:
    margin = to_numeric_array(values, "margins")
    raise_if_any(np.isnan(margin), margin, "margins must be numbers")
    return margin


def validate_labels(values: ArrayLike, class_count: int = 2, name: str = "labels") -> np.ndarray:
    """Return the probability of class 1 for two classes, otherwise class indices or rows of probabilities."""
    if values is None:
        raise ValueError(f"{name} are missing")
    y = to_numeric_array(values, name)
    if y.ndim == 2:
        if y.shape[1] != class_count:
            raise ValueError(f"{name} have {y.shape[1]} columns, but there are {class_count} classes")
        y = validate_probabilities(y, name, hint="")
        return y[:, 1] if class_count == 2 else y
    if class_count > 2:
        is_invalid = ~((y >= 0) & (y < class_count) & (y == np.floor(y)))
        raise_if_any(is_invalid, y, f"{name} must be class numbers from 0 to {class_count - 1}")
    elif y.size and not (y.min() >= 0 and y.max() <= 1):
        validate_probabilities(y, name, _get_label_hint(y))
    return y


def _get_label_hint(y: np.ndarray) -> str:
    if np.all(abs(y) == 1):
        return ". For -1/+1 labels, pass (y + 1) / 2"
    if y.min() >= 0 and np.all(y == np.floor(y)):
        return ". For more than two classes, use class indices from 0 and set num_class, or pass one column per class"
    return ""


def validate_weights(values: ArrayLike | None, row_count: int) -> np.ndarray | None:
    """Return weights of shape (row_count,), or None. Zero rows or zero total weight raise ValueError."""
    if row_count == 0:
        raise ValueError("there are no rows")
    if values is None:
        return None
    weight = to_numeric_array(values, "weights")
    if weight.shape != (row_count,):
        raise ValueError(f"lengths differ: {row_count} labels, but weights of shape {weight.shape}")
    if not (weight.min() >= 0 and weight.max() < np.inf):
        raise_if_any(~((weight >= 0) & (weight < np.inf)), weight, "weights must be finite and not negative")
    if not weight.any():
        raise ValueError("weights are all zero")
    return weight


def count_classes(array: np.ndarray) -> int:
    class_count = array.shape[1] if array.ndim == 2 else 2
    if not 2 <= class_count <= MAX_CLASSES:
        raise ValueError(f"there must be from 2 to {MAX_CLASSES} classes, got {class_count}")
    return class_count
